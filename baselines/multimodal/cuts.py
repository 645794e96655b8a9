"""Several labels a row: the probability over which to give each label, for the best expected F1.

A rare label is seldom more likely than not, so at one half it is hardly ever given. A label's score is taken
to be normal among the rows that have it and among the others, so a few sums tell the F1 of every cut.
"""

from collections.abc import Sequence
from math import inf
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.data.objectives import THRESHOLD

Cuts = Annotated[
    Literal["fitted", "half"],
    Field(description="With several labels a row, the probability over which each is given."),
]
# F1 alone would give a label that the inputs say nothing of to every row.
MOST_GIVEN = 3  # times the rows that have it
LEAST_VARIANCE = 1e-6


class Sides(NamedTuple):
    """How each label's score falls on new rows. All are `[labels]`."""

    lacking: Tensor  # its mean among the rows without the label
    having: Tensor  # and among those with it
    variance: Tensor  # within either side

    @classmethod
    def calibrated(cls, separation: Tensor) -> "Sides":
        """A log-likelihood ratio whose two sides lie d apart is normal about ±d/2, with variance d."""
        return cls(-separation / 2, separation / 2, separation)

    @classmethod
    def of_sum(cls, parts: Sequence["Sides"]) -> "Sides":
        """Of the sum of scores that are independent, given the label."""
        return cls(*(torch.stack(each).sum(0) for each in zip(*parts, strict=True)))

    @property
    def separation(self) -> Tensor:
        """The squared distance between the two sides, in deviations."""
        return (self.having - self.lacking).clamp(min=0).square() / self.variance.clamp(min=LEAST_VARIANCE)


def cuts_at_one_half(inputs: int, labels: int) -> nn.Parameter:
    """A line for rows with several inputs, and one for each input alone, which tells less."""
    return nn.Parameter(torch.full((1 + inputs, labels), THRESHOLD))


def fitted_cuts(prior: Tensor | float, shares: Tensor, sides: Sides) -> Tensor:
    """`[labels]` probabilities. A label keeps one half if all rows have it, or none, or all score alike.

    Args:
        prior: What is added to the score to make a logit.
        shares: Of the rows, those that have each label.
        sides: Of the score.
    """
    cuts = (prior + _best_scores(shares, sides, MOST_GIVEN)).sigmoid()
    return cuts.where((shares > 0) & (shares < 1) & (sides.variance > LEAST_VARIANCE), THRESHOLD)


def best_thresholds(prior: Tensor, shares: Tensor, separation: Tensor) -> Tensor:
    """For a calibrated score, however many rows the best F1 gives a label to."""
    return (prior + _best_scores(shares, Sides.calibrated(separation.clamp(min=0)), inf)).sigmoid()


def _best_scores(shares: Tensor, sides: Sides, most_given: float) -> Tensor:
    deviation, shares = sides.variance.clamp(min=LEAST_VARIANCE).sqrt(), shares[:, None]
    half_gap = ((sides.having - sides.lacking) / deviation / 2)[:, None]
    steps = torch.linspace(-3, 3, 121).double()  # in deviations from halfway
    steps = steps[steps.abs().argsort()]  # of equally good ones, the nearest is taken
    hits = shares * torch.special.ndtr(half_gap - steps)
    given = hits + (1 - shares) * torch.special.ndtr(-half_gap - steps)
    worth = (hits / (given + shares)).where(given <= most_given * shares, -given)
    return (sides.lacking + sides.having) / 2 + steps[worth.argmax(1)] * deviation
