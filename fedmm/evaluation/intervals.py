"""95% intervals over the choice of test rows, by the delete-a-group jackknife.

A row's fold goes by its name or its group, so it is the same for every client and run. Folds' counts thus
add up, one patient's rows count as one draw, and two runs on the same rows can be compared in pairs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from fedmm.data.rows import Row
from fedmm.evaluation.metrics import (
    decision_scores,
    outcomes_of,
    placements,
    ranked_sides,
    right_and_all,
)
from fedmm.evaluation.statistics import Counts
from fedmm.utils.hashing import derive_seed

FOLDS = 256
NORMAL = NormalDist().inv_cdf(0.975)


def fold_of(row: Row) -> int:
    return derive_seed("fold", row.group or row.id) % FOLDS


@dataclass(frozen=True)
class Estimate:
    score: float
    rows: float
    shifts: Mapping[int, float]  # by fold: how the score moves when that is left out

    @classmethod
    def of(cls, score: float, counts: Counts, folds: Mapping[int, Counts], metric: str) -> "Estimate":
        if not folds:  # enough for an accuracy, if the rows are taken as independent
            return cls(score, counts.rows, {})
        order = sorted(folds)
        own = [folds[number] for number in order]
        shifts = _auroc_shifts(counts, own) if metric == "auroc" else _decision_shifts(own, metric)
        return cls(score, counts.rows, dict(zip(order, shifts.round(9).tolist(), strict=True)))

    @classmethod
    def combined(cls, score: float, rows: float, terms: Iterable[tuple[float, "Estimate"]]) -> "Estimate":
        """For a function of other scores, given its slope in each."""
        shifts: dict[int, float] = defaultdict(float)
        for slope, term in terms:
            for fold, shift in term.shifts.items():
                shifts[fold] += slope * shift
        return cls(score, rows, shifts)

    @property
    def _is_clustered(self) -> bool:
        return 0 < 2 * len(self.shifts) < min(self.rows, FOLDS)

    def _margin(self, more_variance: float = 0, among: int = 1) -> float:
        from scipy.special import stdtrit

        freedom = len(self.shifts) - 1
        return float(stdtrit(freedom, 1 - 0.025 / among)) * sqrt(self._variance + more_variance)

    @property
    def _variance(self) -> float:
        return float(np.var(list(self.shifts.values()))) * (len(self.shifts) - 1)

    def interval(self) -> list[float]:
        """Wilson's, for as many independent rows as would give this variance."""
        spread, folds = self.score * (1 - self.score), len(self.shifts)
        if not folds or self._variance * spread < 1e-15:  # as when all are right
            slack = NORMAL**2 / (folds if self._is_clustered else self.rows)
        elif self._is_clustered:
            slack = self._margin() ** 2 / spread
        else:
            slack = NORMAL**2 * self._variance * (1 - 1 / folds) / spread
        half = sqrt(slack * max(spread, 0) + slack**2 / 4)
        return [round(abs(self.score + slack / 2 + side * half) / (1 + slack), 6) for side in (-1, 1)]

    def margin_over(self, other: "Estimate", among: int = 1) -> float | None:
        """Of the difference. It allows for one more row on which they differ, as there may be none.

        If it is one `among` several, it is widened so that all hold together 19 times in 20 (Bonferroni).
        """
        difference = Estimate.combined(0, self.rows, [(1, self), (-1, other)])
        return difference._margin(1 / self.rows**2, among) if len(difference.shifts) > 1 else None


def _decision_shifts(folds: list[Counts], metric: str) -> Any:
    by_fold = [outcomes_of(fold) for fold in folds]
    outcomes = np.zeros((1 + len(folds), max(map(len, by_fold)), 3))  # the first line leaves nothing out
    for line, own in zip(outcomes[1:], by_fold, strict=True):
        line[: len(own)] = own
    totals = np.array([(0, 0), *map(right_and_all, folds)])
    right, total = (totals.sum(0) - totals).round(9).T
    left = (outcomes.sum(0) - outcomes).round(9)
    scores = decision_scores(left, right, total, folds[0].is_multi_label)[metric]
    return np.nan_to_num(scores[1:] - scores[0])  # without some fold, there may be nothing left to score


def _auroc_shifts(counts: Counts, folds: list[Counts]) -> Any:
    """To first order, which is DeLong's method."""
    cells, classes = counts.ranks.cells(), ranked_sides(counts)
    levels, weights, pulls = cells.columns, cells.weights, np.zeros(len(cells))
    for others, own in classes:
        for side, opposite, sign in ((others, own, 1), (own, others, -1)):
            beaten = placements(levels[side], levels[opposite], weights[opposite])
            pulls[side] = sign * (beaten - np.average(beaten, weights=weights[side])) / weights[side].sum()
    by_fold = (fold.ranks.cells() for fold in folds)
    shifts = [(pulls[cells.keys.searchsorted(own.keys)] * own.weights).sum() for own in by_fold]
    return np.array(shifts) / len(classes)
