"""Who is scored, on which rows, and by which figure."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from fedmm.data.federated import FederatedData
from fedmm.data.rows import MODALITIES, OTHER, Modality, Row, are_usual
from fedmm.data.splits import Splits
from fedmm.evaluation.intervals import Estimate
from fedmm.options import Part

# A client's model after its local training, or the new aggregate made its own by the method.
PersonalModel = Literal["local", "adapted"]
Kind = tuple[int, str | None]  # a label, and a domain
MOST_MODELS_RANKED = 10
CASES = {  # the prefixes of the metrics, and the rows that each is about
    "": "All rows",
    "base_": "Base classes",
    "novel_": "Novel classes",
    "complete_": "Complete pairs",
    "no_text_": "Came with no text",
    "no_image_": "Came with no image",
    "image_only_": "Image only",
    "text_only_": "Text only",
}


def titles_of_cases(inputs: Sequence[Modality]) -> Mapping[str, str]:
    """`CASES`, for a method that reads these inputs."""
    if are_usual(inputs):
        return CASES
    without = {f"no_{name}_": f"Without {name}" for name in inputs}
    alone = {f"{name}_only_": f"Only {name}" for name in inputs}
    return {"": CASES[""], "complete_": "Complete records", **without, **alone}


def inputs_scored_in(metrics: Mapping[str, Any]) -> list[Modality]:
    return [key.removesuffix("_only_rows") for key in metrics if key.endswith("_only_rows")]


class Query(NamedTuple):
    row: Row
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows that one model is scored on."""

    test: Sequence[Query] = ()
    validation: Sequence[Query] = ()
    size: int = 0  # its client's training rows, before any was dropped
    weight: float = 1.0  # of every query
    repeats: Container[str] = ()  # the ids of rows that an earlier client is scored on too
    is_crowded: bool = False  # so many models are scored on these rows that their probabilities would not fit
    site: str | None = None  # the one that its client is
    sites: Container[str] = ()  # all that are clients, and so are scored by their own model alone


@dataclass(frozen=True)
class EvaluationContext:
    """What a scenario may know, when it deals out the held-out rows."""

    data: FederatedData  # as completed
    holdings: Sequence[Counter[Kind]]  # each client's training rows, before any was dropped
    seed: int

    def all_rows(self) -> HeldOut:
        return HeldOut([*map(Query, self.data.test)], [*map(Query, self.data.validation)])


def scored_rows(data: FederatedData, modalities: Sequence[Modality]) -> list[Row]:
    """All that a scenario may ask predictions for."""
    rows = [*data.test, *data.validation]
    if not are_usual(modalities):  # an input that is masked needs no stand-in
        return rows
    return rows + [
        _alone(row, each, modalities) for each in modalities for row in rows if row.is_observed(each)
    ]


def _alone(row: Row, modality: Modality, modalities: Sequence[Modality]) -> Row:
    # Masking what the method does not read would only have the same row predicted twice.
    return row.without(OTHER[modality]) if OTHER[modality] in modalities else row


def _cases_of_records(test: Sequence[Query], inputs: Sequence[Modality]) -> dict[str, list[Query]]:
    """All rows with each input masked, which shows what it adds; and those that have it, with it alone."""
    cases = {f"no_{name}_": [Query(row.without(name), weight) for row, weight in test] for name in inputs}
    for name in inputs:
        cases[f"{name}_only_"] = [
            Query(row.with_only(name), weight) for row, weight in test if row.is_observed(name)
        ]
    return cases


class Scenario(Part, ABC):
    """Scores all test rows, then by the gap that they came with, then with each modality masked."""

    personalised: ClassVar[bool] = False  # clients are scored even if they all have the same model
    headline: ClassVar[str] = "accuracy"  # the metric to report, which also picks the best round on test
    headline_parts: ClassVar[Sequence[str]] = ()  # the metrics that it is made of
    headline_title: ClassVar[str] = ""  # in a sentence, if the table of cases does not show it
    headline_symbol: ClassVar[str] = ""  # over a column

    @abstractmethod
    def held_out(self, context: EvaluationContext) -> list[HeldOut]:
        """For each client, what its own model is scored on."""

    def arrange(self, splits: Splits, seed: int) -> Splits:
        """The rows and classes as this scenario needs them, before they are dealt to clients."""
        return splits

    def taught(self, classes: int) -> range:
        """The labels that training may know of."""
        return range(classes)

    def candidates(self, label: int, classes: int) -> range:
        """The labels that a held-out row's is to be picked from."""
        return self.taught(classes)

    def personal_model(self, method_personalises: bool) -> PersonalModel | None:
        """The model to keep for each client, besides its private tensors."""
        return None

    @classmethod
    def chance(cls, metric: str, classes: int) -> float | None:
        """Of a uniform guess, for the metrics that have one whatever the labels' proportions."""
        return 1 / classes if metric.endswith("accuracy") else None

    def cases(
        self, test: Sequence[Query], modalities: Sequence[Modality], classes: int
    ) -> dict[str, Sequence[Query]]:
        """What is scored under each prefix of the metrics."""
        cases = {"": test, "complete_": [each for each in test if not each.row.gaps()]}
        if not are_usual(modalities):
            return cases | _cases_of_records(test, modalities)
        for modality in MODALITIES:
            cases[f"no_{modality}_"] = [each for each in test if not each.row.is_observed(modality)]
            cases[f"{modality}_only_"] = [
                Query(_alone(row, modality, modalities), weight)
                for row, weight in test
                if modality in modalities and row.is_observed(modality)
            ]
        return cases

    def with_headline(self, metrics: dict[str, Any]) -> dict[str, Any]:
        return metrics

    def headline_estimate(self, cases: Mapping[str, Estimate]) -> Estimate | None:
        return cases.get("")


class Global(Scenario):
    """The aggregate, on all rows. Where clients keep tensors, each one's model sees all rows instead."""

    def held_out(self, context: EvaluationContext) -> list[HeldOut]:
        rows, ids = context.all_rows(), {row.id for row in (*context.data.test, *context.data.validation)}
        sites = dict(enumerate(context.data.sites or ()))
        rows = replace(rows, is_crowded=len(context.holdings) > MOST_MODELS_RANKED, sites={*sites.values()})
        return [
            replace(rows, size=size, weight=size, repeats=ids if client else (), site=sites.get(client))
            for client, size in enumerate(held.total() for held in context.holdings)
        ]
