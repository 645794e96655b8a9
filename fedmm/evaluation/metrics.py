"""Scores from counts. For scikit-learn, each cell of a confusion matrix is one weighted sample."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedmm.data.objectives import THRESHOLD
from fedmm.evaluation.statistics import BINS, Counts, Tally

METRICS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "micro_f1": "Micro-F1",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "calibration_error": "Calibration error",
}
Scores = dict[str, float | None]


def measure(groups: Sequence[Counts]) -> list[Scores]:
    single = _single_label([each for each in groups if each.confusion and not each.is_multi_label])
    scores: list[Scores] = []
    for counts in groups:
        own = {} if not counts.confusion else _multi_label(counts) if counts.is_multi_label else next(single)
        scores.append(dict.fromkeys(METRICS) | own | {"auroc": _auroc(counts), "rows": counts.rows})
    return scores


def _single_label(groups: Sequence[Counts]) -> Iterator[Scores]:
    """A call takes milliseconds, so all groups share one, each with class numbers of its own."""
    from sklearn.metrics import precision_recall_fscore_support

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
        _, recall, f1, sizes = precision_recall_fscore_support(
            labels, predictions, sample_weight=weights, zero_division=0
        )
    for counts, (rows, classes) in zip(groups, spans, strict=True):
        accuracy = float(np.average(labels[rows] == predictions[rows], weights=weights[rows]))
        yield {
            "accuracy": accuracy,
            "macro_f1": float(f1[classes].mean()),
            "micro_f1": accuracy,
            "balanced_accuracy": float(recall[classes][sizes[classes] > 0].mean()),
            "calibration_error": round(sum(map(abs, counts.excess.values())) / weights[rows].sum().item(), 4),
        }


def _multi_label(counts: Counts) -> Scores:
    """Each label is a yes-or-no question. Accuracy is the share of rows with every answer right."""
    sides, excess = np.zeros((len(counts.ranks), 2, 2)), np.zeros(BINS)  # by label, truth and answer
    for label, tallies in counts.ranks.items():
        for truth, (chances, weights) in enumerate(map(_arrays, tallies)):
            sides[label, truth] = np.bincount(chances > THRESHOLD, weights, 2)
            bins = (chances * BINS).astype(int).clip(max=BINS - 1)
            excess += np.bincount(bins, weights * (chances - truth), BINS)
    hits, errors, sizes = 2 * sides[:, 1, 1], sides[:, 0, 1] + sides[:, 1, 0], sides.sum(2)
    recalls = _share(sides.diagonal(0, 1, 2), sizes)[sizes.all(1)]
    return {
        "accuracy": counts.confusion[1].get(1, 0) / sum(counts.confusion[1].values()),
        "macro_f1": float(_share(hits, hits + errors).mean()),
        "micro_f1": float(_share(hits.sum(), (hits + errors).sum())),
        "balanced_accuracy": float(recalls.mean()) if len(recalls) else None,
        "calibration_error": round(float(abs(excess).sum() / sides.sum()), 4),
    }


def _auroc(counts: Counts) -> float | None:
    """The mean, over the classes that some rows have and some lack, of one against the rest.

    scikit-learn's function takes milliseconds a class, for every group and round. Tests hold this to it.
    """
    is_binary, areas = len(counts.ranks) == 2 and not counts.is_multi_label, []
    for label, tallies in sorted(counts.ranks.items()):
        if all(tallies) and (label or not is_binary):
            (others, weights), (chances, own) = map(_arrays, tallies)
            below = np.concatenate([[0], weights.cumsum()])
            beaten = (below[others.searchsorted(chances)] + below[others.searchsorted(chances, "right")]) / 2
            areas.append(np.average(beaten, weights=own) / below[-1])
    return round(float(np.mean(areas)), 12) if areas else None


def _arrays(tally: Tally) -> tuple[Any, Any]:
    chances, weights = (np.fromiter(each, float, len(tally)) for each in (tally, tally.values()))
    order = chances.argsort()
    return chances[order], weights[order]


def _share(part: Any, whole: Any) -> Any:
    return part / np.where(whole > 0, whole, 1)


def describe_answers(counts: Counts) -> dict[str, float]:
    """What shows whether a score means anything: the best that one answer for all rows would score."""
    total = sum(weight for *_, weight in counts.cells())
    if counts.is_multi_label:
        sizes = {label: sum(own.values()) for label, (_, own) in counts.ranks.items()}
        predicted = {label for label, (others, own) in counts.ranks.items() if max(others | own) > THRESHOLD}
    else:
        sizes = {label: sum(line.values()) for label, line in counts.confusion.items()}
        predicted = {said for _, said, _ in counts.cells()}
    shares = np.sort([size / total for size in sizes.values()])[::-1]
    always = 2 * shares / (1 + shares)  # a class's F1, if it is given to every row
    if counts.is_multi_label:
        commonest = 2 * shares.cumsum() / (shares.sum() + np.arange(1, len(shares) + 1))
        constant = {"macro_f1": always.mean(), "micro_f1": commonest.max(), "balanced_accuracy": 0.5}
    else:
        constant = dict.fromkeys(("accuracy", "micro_f1"), shares[0])
        constant |= {"macro_f1": always[0] / len(shares), "balanced_accuracy": 1 / len(shares)}
    # A class with a row or two is easily missed by a good model.
    sizeable = {label for label, size in sizes.items() if size / total * counts.rows > 2.5}
    return {
        **{f"constant_{name}": float(score) for name, score in (constant | {"auroc": 0.5}).items()},
        "classes": len(sizeable),
        "never_predicted": len(sizeable - predicted),
    }
