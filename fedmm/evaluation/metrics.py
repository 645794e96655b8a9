"""Scores from counts. For scikit-learn, each cell of a confusion matrix is one weighted sample."""

import warnings
from collections.abc import Sequence

import numpy as np

from fedmm.evaluation.statistics import Counts

METRICS = ("accuracy", "macro_f1", "calibration_error")


def measure(groups: Sequence[Counts]) -> list[dict[str, float | None]]:
    """A call takes milliseconds, so all groups share one, each with class numbers of its own."""
    from sklearn.metrics import f1_score

    numbers: dict[tuple[int, int], int] = {}
    cells: list[tuple[int, int, float]] = []
    spans = []  # of each group's cells, and of its classes
    for group, counts in enumerate(groups):
        own, first = sorted(counts.cells()), (len(cells), len(numbers))
        for label in sorted({each for cell in own for each in cell[:2]}):
            numbers[group, label] = len(numbers)
        cells += [(numbers[group, label], numbers[group, said], weight) for label, said, weight in own]
        spans.append((slice(first[0], len(cells)), slice(first[1], len(numbers))))
    labels, predictions, weights = map(np.array, zip(*cells, strict=True))
    with warnings.catch_warnings():  # so few samples for each class look to it like a regression
        warnings.filterwarnings("ignore", "The number of unique classes")
        f1 = f1_score(labels, predictions, average=None, sample_weight=weights)
    return [
        {
            "accuracy": float(np.average(labels[own] == predictions[own], weights=weights[own])),
            "macro_f1": float(f1[classes].mean()),
            "calibration_error": round(sum(map(abs, counts.excess.values())) / weights[own].sum().item(), 4),
            "rows": counts.rows,
        }
        if counts.confusion
        else dict.fromkeys(METRICS) | {"rows": 0}
        for counts, (own, classes) in zip(groups, spans, strict=True)
    ]


def describe_answers(counts: Counts) -> dict[str, float]:
    """What shows whether a score means anything."""
    sizes = {label: sum(line.values()) for label, line in counts.confusion.items()}
    total, predicted = sum(sizes.values()), {said for _, said, _ in counts.cells()}
    # A class with a row or two is easily missed by a good model.
    sizeable = {label for label, size in sizes.items() if size / total * counts.rows > 2.5}
    return {
        "commonest": max(sizes.values()) / total,
        "classes": len(sizeable),
        "never_predicted": len(sizeable - predicted),
    }
