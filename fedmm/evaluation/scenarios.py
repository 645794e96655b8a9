"""Who is scored, and on which rows."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

from pydantic import Field

from fedmm.data.federated import FederatedData
from fedmm.data.placeholders import with_placeholder
from fedmm.data.rows import MODALITIES, OTHER, Modality, Row
from fedmm.errors import UserError
from fedmm.evaluation.scoring import Models, Question, answer, mark
from fedmm.hashing import derive_seed
from fedmm.options import Part
from fedmm.processes import Processes

# A client's model after its local training, or the new aggregate made its own by the method.
PersonalModel = Literal["local", "adapted"]


@dataclass(frozen=True)
class Stage:
    """What a scenario may know."""

    data: FederatedData  # as completed
    label_counts: Sequence[Counter[int]]  # by client, before any row was dropped
    modalities: Sequence[Modality]  # that the method reads
    seed: int


class Scenario(Part, ABC):
    """Scores all test rows, then by the gap that they came with, then with each modality masked."""

    def __init__(self, options: Any, stage: Stage) -> None:
        super().__init__(options)
        self.stage = stage

    @abstractmethod
    def questions(self, rows: Sequence[Row], models: Models) -> list[Question]:
        """Whose model is asked about which of these held-out rows, and at what weight."""

    def personal_model(self, method_personalises: bool) -> PersonalModel | None:
        """The model to keep for each client, besides its private tensors."""
        return None

    def rows(self) -> list[Row]:
        """All that `score` may ask predictions for."""
        data, read = self.stage.data, self.stage.modalities
        alone = [self._alone(row, modality) for modality in read for row in data.test if row.owns(modality)]
        return [*data.test, *data.validation, *alone]

    def score(self, models: Models, processes: Processes) -> dict[str, Any]:
        """The test rows' `metrics`, and the `validation` rows' or null. Every process calls this."""
        test = self.questions(self.stage.data.test, models)
        cases, by_client = self._cases(test), defaultdict(list)
        for question in test:
            if question.client is not None:
                by_client[question.client].append(question)
        groups: dict[Any, list[Question]] = {**cases, **by_client}
        groups["validation"] = self.questions(self.stage.data.validation, models)
        marks = mark(groups, answer([each for group in groups.values() for each in group], models, processes))
        clients = [{"client": k, "size": self.stage.label_counts[k].total(), **marks[k]} for k in by_client]
        return {
            "metrics": {prefix + name: value for prefix in cases for name, value in marks[prefix].items()},
            "validation": marks["validation"] if groups["validation"] else None,
            "by_client": clients or None,
        }

    def _cases(self, test: list[Question]) -> dict[str, list[Question]]:
        cases = {"": test, "complete_": [each for each in test if each.row.gap is None]}
        for modality in MODALITIES:
            cases[f"no_{modality}_"] = [each for each in test if each.row.gap == modality]
            cases[f"{modality}_only_"] = [
                each._replace(row=self._alone(each.row, modality))
                for each in test
                if modality in self.stage.modalities and each.row.owns(modality)
            ]
        return cases

    def _alone(self, row: Row, modality: Modality) -> Row:
        # Masking what the method does not read would only have the same row predicted twice.
        return with_placeholder(row, OTHER[modality]) if OTHER[modality] in self.stage.modalities else row


class Global(Scenario):
    """The aggregate, on all rows. Where clients keep tensors, each one's model sees all rows instead."""

    def questions(self, rows: Sequence[Row], models: Models) -> list[Question]:
        if not models.personal:
            return [Question(None, row, 1.0) for row in rows]
        sizes = [counts.total() for counts in self.stage.label_counts]
        return [Question(client, row, size) for client, size in enumerate(sizes) for row in rows]


class Personalised(Scenario):
    """Each client's model, on rows in the client's own label proportions. Clients count by their size."""

    class Options(Scenario.Options):
        model: Literal["auto", "local", "adapted"] = Field(
            "auto", description="`auto` is `adapted` if the method personalises, and otherwise `local`."
        )

    options: Options

    def __init__(self, options: Options, stage: Stage) -> None:
        super().__init__(options, stage)
        if not any(self._deal(stage.data.test)):
            raise UserError("No client trains on a class that has test rows. Choose another data.split.")

    def personal_model(self, method_personalises: bool) -> PersonalModel:
        if self.options.model == "auto":
            return "adapted" if method_personalises else "local"
        return self.options.model

    def questions(self, rows: Sequence[Row], models: Models) -> list[Question]:
        questions = []
        for client, (counts, hand) in enumerate(zip(self.stage.label_counts, self._deal(rows), strict=True)):
            scored = sum(counts[label] for label in hand)  # a class with no held-out row has no say
            for label, own in hand.items():
                weight = counts.total() * counts[label] / scored / len(own)
                questions += [Question(client, row, weight) for row in own]
        return questions

    def _deal(self, rows: Sequence[Row]) -> list[dict[int, list[Row]]]:
        """Each client's rows by label. A class is cut as in training; a row on a cut goes both ways."""
        by_label = defaultdict(list)
        for row in sorted(rows, key=lambda row: derive_seed(self.stage.seed, "personalised", row.id)):
            by_label[row.label].append(row)
        totals: Counter[int] = Counter()
        for counts in self.stage.label_counts:
            totals.update(counts)
        dealt: Counter[int] = Counter()
        hands = []
        for counts in self.stage.label_counts:
            hand = {}
            for label in sorted(counts.keys() & by_label.keys()):
                start, end = (
                    len(by_label[label]) * n / totals[label]
                    for n in (dealt[label], dealt[label] + counts[label])
                )
                hand[label] = by_label[label][int(start) : ceil(end)]
            dealt.update(counts)
            hands.append(hand)
        return hands
