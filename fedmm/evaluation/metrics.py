"""Scores from counts. Tests hold them to scikit-learn's, which takes a second to import."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedmm.evaluation.statistics import BINS, Counts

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
    return [_measure(counts) for counts in groups]


def _measure(counts: Counts) -> Scores:
    scores: Scores = dict.fromkeys(METRICS)
    if counts.confusion:
        outcomes = outcomes_of(counts)
        if not counts.is_multi_label:
            outcomes = outcomes[outcomes.any(1)]
        by_metric = decision_scores(outcomes, *right_and_all(counts), counts.is_multi_label)
        scores |= {name: None if np.isnan(score) else float(score) for name, score in by_metric.items()}
        scores["calibration_error"] = _calibration_error(counts)
    return scores | {"auroc": _auroc(counts), "rows": counts.rows}


def decision_scores(outcomes: Any, right: Any, total: Any, is_multi_label: bool) -> dict[str, Any]:
    """The metrics that depend only on the answers given. Leading dimensions hold separate sets of rows.

    Args:
        outcomes: `[..., classes, 3]`, as in `outcomes_of`.
        right: The weight of the rows whose every answer is right.
        total: The weight of all rows.
        is_multi_label: Whether each label is a yes-or-no question of its own.
    """
    hits, said, held = np.moveaxis(outcomes, -1, 0)
    recalls, f1 = share(hits, held), share(2 * hits, said + held)
    macro_f1 = _mean(f1, said + held > 0)  # a class that no row has, and none is given, has no F1
    if not is_multi_label:
        accuracy = share(hits.sum(-1), held.sum(-1))
        return {
            "accuracy": accuracy,
            "macro_f1": macro_f1,
            "micro_f1": accuracy,
            "balanced_accuracy": _mean(recalls, held > 0),
        }
    others = np.asarray(total)[..., None] - held
    has_both_sides = (held > 0) & (others.round(9) > 0)
    return {
        "accuracy": share(right, total),
        "macro_f1": macro_f1,
        "micro_f1": share(2 * hits.sum(-1), (said + held).sum(-1)),
        "balanced_accuracy": _mean((recalls + 1 - share(said - hits, others)) / 2, has_both_sides),
    }


def _mean(values: Any, counted: Any) -> Any:
    """Over the classes that are counted, or NaN if none is."""
    return np.where(counted.any(-1), share((values * counted).sum(-1), counted.sum(-1)), np.nan)


def right_and_all(counts: Counts) -> tuple[float, float]:
    cells = counts.cells()
    return sum(weight for label, said, weight in cells if label == said), sum(cell[2] for cell in cells)


def outcomes_of(counts: Counts) -> Any:
    """`[classes, 3]`: the weight of the rows that were rightly given each, were given it, and have it.

    From a confusion, it ends with the last class that occurs.
    """
    if counts.outcomes is not None:
        return counts.outcomes
    cells = sorted(counts.cells())  # so that sums round alike, whoever counted
    if not cells:
        return np.zeros((0, 3))
    labels, said, weights = map(np.array, zip(*cells, strict=True))
    classes = max(labels.max(), said.max()) + 1
    terms = (labels, weights * (labels == said)), (said, weights), (labels, weights)
    return np.stack([np.bincount(places, own, classes) for places, own in terms], 1)


def reliability_of(counts: Counts) -> Any:
    """`[bins, 3]`: the weight, and its confidence and hits."""
    bins = np.zeros((BINS, 3))
    for place, sums in counts.bins.items():
        bins[place] = sums
    return bins


def _calibration_error(counts: Counts) -> float:
    weights, confidences, hits = reliability_of(counts).T
    return round(float(share(abs(confidences - hits).sum(), weights.sum())), 4)


def _auroc(counts: Counts) -> float | None:
    cells, areas = counts.ranks.cells(), []
    levels, weights = cells.columns, cells.weights
    for others, own in ranked_sides(counts):
        beaten = placements(levels[own], levels[others], weights[others])
        areas.append((beaten * weights[own]).sum() / weights[own].sum())
    return round(float(np.mean(areas)), 12) if areas else None


def ranked_sides(counts: Counts) -> list[tuple[slice, slice]]:
    """Where the other rows and a class's own lie among the ranks' cells.

    AUROC is the mean, over the classes that some rows have and some lack, of one against the rest.
    """
    spans = counts.ranks.cells().spans()
    labels = sorted({line // 2 for line in spans})
    if len(labels) == 2 and not counts.is_multi_label:
        labels = labels[1:]
    return [(spans[2 * n], spans[2 * n + 1]) for n in labels if 2 * n in spans and 2 * n + 1 in spans]


def placements(levels: Any, others: Any, weights: Any) -> Any:
    """The share of the sorted `others` below each of `levels`, with ties as halves."""
    below = np.concatenate([[0], weights.cumsum()]) / weights.sum()
    return (below[others.searchsorted(levels)] + below[others.searchsorted(levels, "right")]) / 2


def share(part: Any, whole: Any) -> Any:
    return part / np.where(whole > 0, whole, 1)


def describe_answers(counts: Counts) -> dict[str, float]:
    """What shows whether a score means anything: the best that one answer for all rows would score."""
    total = sum(weight for *_, weight in counts.cells())
    _, said, held = outcomes_of(counts).T
    shares = np.sort(held[held > 0] / total)[::-1] if held.any() else np.zeros(1)
    always = 2 * shares / (1 + shares)  # a class's F1, if it is given to every row
    if counts.is_multi_label:
        commonest = 2 * shares.cumsum() / (shares.sum() + np.arange(1, len(shares) + 1))
        constant = {"macro_f1": always.mean(), "micro_f1": commonest.max(), "balanced_accuracy": 0.5}
    else:
        constant = dict.fromkeys(("accuracy", "micro_f1"), shares[0])
        constant |= {"macro_f1": always[0] / len(shares), "balanced_accuracy": 1 / len(shares)}
    # A class with a row or two is easily missed by a good model.
    is_sizeable = held / total * counts.rows > 2.5
    return {
        **{f"constant_{name}": float(score) for name, score in (constant | {"auroc": 0.5}).items()},
        "classes": int(is_sizeable.sum()),
        "never_predicted": int((is_sizeable & (said == 0)).sum()),
    }
