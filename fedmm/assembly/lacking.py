"""Classes that have no training row of a modality: the warning before a run, and their scores after it."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.dataset_table import distinct_names
from fedmm.data.federated import FederatedData
from fedmm.data.gaps import classes_without
from fedmm.data.leaks import Note
from fedmm.data.rows import Modality
from fedmm.method import BaseMethod
from fedmm.runs.results import Lacking
from fedmm.task import Task
from fedmm.utils.errors import first_few

MAKING_NOTHING_NEW = ("placeholder", "drop", "retrieval")
GENERATOR = {"image": "'completion.image={name: search, pool: FOLDER}'", "text": "completion.text=blip"}


def warnings_about_lacking(config: Config, data: FederatedData, task: Task, method: BaseMethod) -> list[Note]:
    """Where nothing makes up for what a class lacks."""
    if task.encoders.reads_class_names:
        return []
    notes = []
    for modality, labels in classes_without(data.train).items():
        is_masked = getattr(config.completion, modality).name in MAKING_NOTHING_NEW
        if modality in method.modalities and is_masked and modality not in method.stands_in_for:
            remedy = f"Set {GENERATOR[modality]}"
            if config.has_stand_ins:
                remedy += f", or use gaussian with a CLIP among encoders.{modality}"
            cause = f"{len(labels):,} class(es) have no training {modality}"
            notes.append(
                Note(f"Warning: {cause}, so the model cannot tell them by their {modality}s. {remedy}.")
            )
    return notes


def count_filled(completion: Completion) -> dict[Modality, int]:
    """For each modality that some classes lack, how many of their training rows a generator gave it."""
    return {
        modality: sum(
            modality in row.imputed and not set(labels).isdisjoint(row.all_labels)
            for row in completion.after.train
        )
        for modality, labels in classes_without(completion.before.train).items()
    }


def warnings_about_unfilled(completion: Completion, method: BaseMethod) -> list[Note]:
    """Where a generator was to make up for what a class lacks, and gave it nothing."""
    notes = []
    for modality, labels in classes_without(completion.before.train).items():
        generator = completion.generators.get(modality, "placeholder")
        filled = {
            label for row in completion.after.train if modality in row.imputed for label in row.all_labels
        }
        unfilled = [completion.before.class_names[label] for label in labels if label not in filled]
        if unfilled and generator not in MAKING_NOTHING_NEW and modality not in method.stands_in_for:
            notes.append(
                Note(
                    f"Warning: {generator} gave no {modality} to {len(unfilled):,} class(es) that have none, "
                    f"so the model cannot tell them by their {modality}s: {first_few(unfilled)}."
                )
            )
    return notes


def scores_apart(
    lacking: Mapping[Modality, Sequence[int]],
    filled: Mapping[Modality, int],
    task: Task,
    by_pattern: Mapping[str, Any],
) -> dict[Modality, Lacking]:
    """`by_pattern` is the last round's, which has each class's figures from each modality alone."""
    names, found = distinct_names(task.class_names), {}
    figure = "f1" if task.objective.is_multi_label else "recall"

    def weight_and_score(classes: Sequence[Mapping[str, Any]]) -> tuple[int, float | None]:
        weights = [1 if task.objective.is_multi_label else own["rows"] for own in classes]
        total = sum(weight * own[figure] for weight, own in zip(weights, classes, strict=True))
        return sum(weights), total / sum(weights) if classes else None

    for modality, labels in lacking.items():
        listed = [names[label] for label in labels]
        by_class = by_pattern.get(f"{modality}_only", {}).get("by_class", {})
        tested = {name: own for name, own in by_class.items() if own["rows"]}
        theirs = [tested.pop(name) for name in listed if name in tested]
        (weight, score), (others_weight, others_score) = map(weight_and_score, (theirs, [*tested.values()]))
        found[modality] = Lacking(
            classes=listed,
            filled=filled.get(modality),
            rows=sum(own["rows"] for own in theirs),
            score=score,
            others_score=others_score,
            share=weight / max(weight + others_weight, 1),
        )
    return found
