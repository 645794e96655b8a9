"""Who is scored, and on which rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from fedmm.data.federated import FederatedData
from fedmm.data.placeholders import with_placeholder
from fedmm.data.rows import OTHER, Modality, Row
from fedmm.encoders.inputs import chunks
from fedmm.options import Part
from fedmm.processes import Processes

Predict = Callable[[Sequence[Row]], list[int]]

BATCH_SIZE = 64


class Scenario(Part, ABC):
    def __init__(self, options: Any, data: FederatedData, modalities: Sequence[Modality]) -> None:
        super().__init__(options)

    @abstractmethod
    def rows(self) -> list[Row]:
        """All that `score` will ask predictions for."""

    @abstractmethod
    def score(self, predict: Predict, processes: Processes) -> dict[str, Any]:
        """The test rows' `metrics`, and the `validation` rows' or null. Every process calls this."""


class Global(Scenario):
    """The aggregate on all test rows, on the complete pairs, and on each modality with the other masked."""

    def __init__(self, options: Any, data: FederatedData, modalities: Sequence[Modality]) -> None:
        super().__init__(options, data, modalities)
        self.test, self.validation = data.test, data.validation
        self.alone = {
            modality: [with_placeholder(row, OTHER[modality]) for row in data.test if row.owns(modality)]
            for modality in modalities
        }

    def rows(self) -> list[Row]:
        return [*self.test, *self.validation, *(row for rows in self.alone.values() for row in rows)]

    def score(self, predict: Predict, processes: Processes) -> dict[str, Any]:
        def judge(rows: Sequence[Row]) -> list[tuple[Row, int]]:
            return list(zip(rows, predict_all(rows, predict, processes), strict=True))

        test = judge(self.test)
        metrics = _figures(test) | _figures([pair for pair in test if pair[0].gap is None], "complete_")
        for modality in OTHER:
            metrics |= _figures(judge(self.alone.get(modality, [])), f"{modality}_only_")
        return {
            "metrics": metrics,
            "validation": _figures(judge(self.validation)) if self.validation else None,
        }


def predict_all(rows: Sequence[Row], predict: Predict, processes: Processes) -> list[int]:
    """One prediction a row. Whole batches are dealt to the processes, so none is padded with repeats."""
    mine = processes.share_of(list(enumerate(chunks(rows, BATCH_SIZE))))
    batches = processes.gather([(number, predict(batch)) for number, batch in mine])
    return [prediction for _, predictions in sorted(batches) for prediction in predictions]


def _figures(judged: Sequence[tuple[Row, int]], prefix: str = "") -> dict[str, Any]:
    from fedmm.evaluation.metrics import measure  # `evaluate` takes seconds to import

    figures = measure([prediction for _, prediction in judged], [row.label for row, _ in judged])
    return {prefix + name: value for name, value in {**figures, "rows": len(judged)}.items()}
