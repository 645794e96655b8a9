"""Putting questions to models, across processes, and marking the answers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from fedmm.data.rows import Row
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.processes import Processes

BATCH_SIZE = 64
Key = TypeVar("Key")


class Question(NamedTuple):
    client: int | None  # whose model answers; None is the aggregate
    row: Row
    weight: float
    among: range | None = None  # the labels to choose from, if not all


@dataclass(frozen=True)
class Models:
    predict: Callable[[int | None, range | None, Sequence[Row]], list[int]]
    personal: Collection[int]  # the clients whose model is not just the aggregate


Answers = Mapping[tuple[int | None, Row], int]


def answer(questions: Sequence[Question], models: Models, processes: Processes) -> Answers:
    """No model sees a row twice. Whole batches are dealt to the processes, so none is padded with repeats."""

    def model_of(client: int | None) -> int | None:
        return client if client in models.personal else None

    asked: dict[tuple[int | None, range | None], dict[Row, None]] = defaultdict(dict)
    for client, row, _, among in questions:
        asked[model_of(client), among][row] = None
    batches = [(*task, batch) for task, rows in asked.items() for batch in chunks(list(rows), BATCH_SIZE)]
    mine, predicted = processes.share_of(range(len(batches))), []
    with progress("Scoring", len(mine), "batch", keep=False) as bar:
        for number in mine:
            predicted.append((number, models.predict(*batches[number])))
            bar.update()
    given = {
        (batches[number][0], row): prediction
        for number, predictions in processes.gather(predicted)
        for row, prediction in zip(batches[number][2], predictions, strict=True)
    }
    return {(client, row): given[model_of(client), row] for client, row, *_ in questions}


def mark(groups: Mapping[Key, Sequence[Question]], answers: Answers) -> dict[Key, dict[str, Any]]:
    from fedmm.evaluation.metrics import measure  # `evaluate` takes seconds to import

    figures = measure(
        [
            [(answers[client, row], row.label, weight) for client, row, weight, _ in group]
            for group in groups.values()
        ]
    )
    return {
        key: {**own, "rows": len({question.row.id for question in group})}
        for (key, group), own in zip(groups.items(), figures, strict=True)
    }
