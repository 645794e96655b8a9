"""Who is scored, and on which rows."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fedmm.config.options import Part
from fedmm.data.federated import FederatedData
from fedmm.data.placeholders import with_placeholder
from fedmm.data.rows import MODALITIES, OTHER, Modality, Row
from fedmm.data.splits import Splits
from fedmm.evaluation.scoring import Models, Question, answer, mark
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

# A client's model after its local training, or the new aggregate made its own by the method.
PersonalModel = Literal["local", "adapted"]
Kind = tuple[int, str | None]  # a label, and a domain
SCORES = ("metrics", "validation", "by_client", "by_domain", "by_site")


@dataclass(frozen=True)
class Stage:
    """What a scenario may know."""

    data: FederatedData  # as completed
    holdings: Sequence[Counter[Kind]]  # each client's training rows, before any row was dropped
    modalities: Sequence[Modality]  # that the method reads
    seed: int

    def scored_rows(self) -> list[Row]:
        """All that a scenario may ask predictions for."""
        alone = [
            self.alone(row, each) for each in self.modalities for row in self.data.test if row.owns(each)
        ]
        return [*self.data.test, *self.data.validation, *alone]

    def alone(self, row: Row, modality: Modality) -> Row:
        # Masking what the method does not read would only have the same row predicted twice.
        return with_placeholder(row, OTHER[modality]) if OTHER[modality] in self.modalities else row


class Scenario(Part, ABC):
    """Scores all test rows, then by the gap that they came with, then with each modality masked."""

    headline: ClassVar[str] = "accuracy"  # the metric by which the best round on test is picked
    personalised: ClassVar[bool] = False

    @abstractmethod
    def questions(self, stage: Stage, rows: Sequence[Row], models: Models) -> list[Question]:
        """Whose model is asked about which of these held-out rows, and at what weight."""

    def arrange(self, splits: Splits, seed: int) -> Splits:
        """The rows and classes as this scenario needs them, before they are dealt to clients."""
        return splits

    def taught(self, classes: int) -> range:
        """The labels that training may know of."""
        return range(classes)

    def personal_model(self, method_personalises: bool) -> PersonalModel | None:
        """The model to keep for each client, besides its private tensors."""
        return None

    def cases(self, stage: Stage, test: list[Question]) -> dict[str, list[Question]]:
        """What is scored under each prefix of the metrics."""
        cases = {"": test, "complete_": [each for each in test if each.row.gap is None]}
        for modality in MODALITIES:
            cases[f"no_{modality}_"] = [each for each in test if each.row.gap == modality]
            cases[f"{modality}_only_"] = [
                each._replace(row=stage.alone(each.row, modality))
                for each in test
                if modality in stage.modalities and each.row.owns(modality)
            ]
        return cases

    def score(self, stage: Stage, models: Models, processes: Processes) -> dict[str, Any]:
        """A value, or null, for each of SCORES. Every process calls this."""
        test = self.questions(stage, stage.data.test, models)
        if not test:
            raise UserError("No test row belongs to a client that trains. Choose the global scenario.")
        groups: dict[tuple[str, Any], list[Question]] = defaultdict(list)
        groups.update((("case", prefix), case) for prefix, case in self.cases(stage, test).items())
        for question in test:
            for key in (
                ("client", question.client),
                ("domain", question.row.domain),
                ("site", question.row.site),
            ):
                if key[1] is not None:
                    groups[key].append(question)
        if validation := self.questions(stage, stage.data.validation, models):
            groups["validation", None] = validation

        answers = answer([each for group in groups.values() for each in group], models, processes)
        marks: dict[str, dict[Any, dict[str, Any]]] = defaultdict(dict)
        for (kind, key), figures in mark(groups, answers).items():
            marks[kind][key] = figures
        clients = [
            {"client": k, "size": stage.holdings[k].total(), **own} for k, own in marks["client"].items()
        ]
        return {
            "metrics": {p + name: value for p, own in marks["case"].items() for name, value in own.items()},
            "validation": marks["validation"].get(None),
            "by_client": clients or None,
            "by_domain": dict(sorted(marks["domain"].items())) or None,
            "by_site": dict(sorted(marks["site"].items())) or None,
        }


class Global(Scenario):
    """The aggregate, on all rows. Where clients keep tensors, each one's model sees all rows instead."""

    def questions(self, stage: Stage, rows: Sequence[Row], models: Models) -> list[Question]:
        if not models.personal:
            return [Question(None, row, 1.0) for row in rows]
        sizes = [held.total() for held in stage.holdings]
        return [Question(client, row, size) for client, size in enumerate(sizes) for row in rows]
