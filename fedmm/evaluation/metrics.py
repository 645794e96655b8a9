"""Scores from counts. Tests hold them to scikit-learn's, which takes a second to import."""

from collections import defaultdict
from collections.abc import Sequence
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
    return [_measure(counts) for counts in groups]


def _measure(counts: Counts) -> Scores:
    scores: Scores = dict.fromkeys(METRICS)
    if counts.confusion:
        outcomes = np.array([own for _, own in sorted(outcomes_of(counts).items())])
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
    if not is_multi_label:
        accuracy = share(hits.sum(-1), held.sum(-1))
        return {
            "accuracy": accuracy,
            "macro_f1": _mean(f1, said + held > 0),
            "micro_f1": accuracy,
            "balanced_accuracy": _mean(recalls, held > 0),
        }
    others = np.asarray(total)[..., None] - held
    has_both_sides = (held > 0) & (others.round(9) > 0)
    return {
        "accuracy": share(right, total),
        "macro_f1": f1.mean(-1),
        "micro_f1": share(2 * hits.sum(-1), (said + held).sum(-1)),
        "balanced_accuracy": _mean((recalls + 1 - share(said - hits, others)) / 2, has_both_sides),
    }


def _mean(values: Any, counted: Any) -> Any:
    """Over the classes that are counted, or NaN if none is."""
    return np.where(counted.any(-1), share((values * counted).sum(-1), counted.sum(-1)), np.nan)


def right_and_all(counts: Counts) -> tuple[float, float]:
    cells = counts.cells()
    return sum(weight for label, said, weight in cells if label == said), sum(cell[2] for cell in cells)


def outcomes_of(counts: Counts) -> dict[int, list[float]]:
    """By class, the weight of the rows that were rightly given it, that were given it, and that have it."""
    outcomes: dict[int, list[float]] = defaultdict(lambda: [0.0] * 3)
    if counts.is_multi_label:
        for label, tallies in counts.ranks.items():
            wrongly, hits = (sum(w for chance, w in each.items() if chance > THRESHOLD) for each in tallies)
            outcomes[label] = [hits, hits + wrongly, sum(tallies[1].values())]
    else:
        for label, said, weight in sorted(counts.cells()):  # so that sums round alike, whoever counted
            outcomes[label][0] += weight * (label == said)
            outcomes[said][1] += weight
            outcomes[label][2] += weight
    return dict(outcomes)


def reliability_of(counts: Counts) -> Any:
    """`[bins, 3]`: the weight, and its confidence and hits. Of several labels, every probability counts."""
    bins = np.zeros((BINS, 3))
    for place, sums in counts.bins.items():
        bins[place] = sums
    for tallies in counts.ranks.values() if counts.is_multi_label else ():
        for truth, (chances, weights) in enumerate(map(as_arrays, tallies)):
            places = (chances * BINS).astype(int).clip(max=BINS - 1)
            bins += np.stack([np.bincount(places, weights * each, BINS) for each in (1, chances, truth)], 1)
    return bins


def _calibration_error(counts: Counts) -> float:
    weights, confidences, hits = reliability_of(counts).T
    return round(float(share(abs(confidences - hits).sum(), weights.sum())), 4)


def _auroc(counts: Counts) -> float | None:
    areas = []
    for label in ranked_labels(counts):
        others, (chances, weights) = map(as_arrays, counts.ranks[label])
        areas.append(np.average(placements(chances, *others), weights=weights))
    return round(float(np.mean(areas)), 12) if areas else None


def ranked_labels(counts: Counts) -> list[int]:
    """AUROC is the mean, over the classes that some rows have and some lack, of one against the rest."""
    is_binary = len(counts.ranks) == 2 and not counts.is_multi_label
    return [label for label, own in sorted(counts.ranks.items()) if all(own) and (label or not is_binary)]


def placements(chances: Any, others: Any, weights: Any) -> Any:
    """The share of the sorted `others` below each of `chances`, with ties as halves."""
    below = np.concatenate([[0], weights.cumsum()]) / weights.sum()
    return (below[others.searchsorted(chances)] + below[others.searchsorted(chances, "right")]) / 2


def as_arrays(tally: Tally) -> tuple[Any, Any]:
    chances, weights = (np.fromiter(each, float, len(tally)) for each in (tally, tally.values()))
    order = chances.argsort()
    return chances[order], weights[order]


def share(part: Any, whole: Any) -> Any:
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
