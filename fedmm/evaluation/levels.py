"""Whole numbers in the order of the probabilities, which is all that AUROC needs of them."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from torch import Tensor

MOST_RANKED = 32  # classes of a single-label task; AUROC takes a count for every row and class
LOG_ODDS_STEP = 0.01
STEPS_A_SIDE = 1612  # of one half, for probabilities from 1e-7 to 1 - 1e-7
LEVELS_IN_ALL, FEWEST_LEVELS = 2**14, 16  # over all classes, and for one
WIDEST_LEVEL = 100  # steps


def exact_levels(chances: Any) -> Any:
    """Floats that are not negative are in the order of their bits."""
    return chances.astype(np.float32).view(np.int32)


def rounded(chances: Tensor) -> Tensor:
    """To the middle of a step in log-odds."""
    return ((_steps(chances) + 0.5) * LOG_ODDS_STEP).sigmoid()


@dataclass(frozen=True)
class CoarseLevels:
    """What others are told. More classes get fewer levels each, so that the task bounds a site's counts."""

    classes: int

    @property
    def count(self) -> int:
        return min(self._allowed, 2 * ceil(STEPS_A_SIDE / self._width))

    def of(self, chances: Tensor) -> Any:
        # Too few levels to span the range lie mostly below one half, as each of so many labels is rare.
        above = max(self.count // 4, self.count - ceil(STEPS_A_SIDE / self._width))
        levels = (_steps(chances) / self._width).floor() + self.count - above
        return levels.clamp(0, self.count - 1).int().numpy()

    @property
    def _allowed(self) -> int:
        return max(LEVELS_IN_ALL // self.classes, FEWEST_LEVELS)

    @property
    def _width(self) -> int:
        return min(ceil(STEPS_A_SIDE / (self._allowed // 2)), WIDEST_LEVEL)


def _steps(chances: Tensor) -> Tensor:
    """Step 0 is the first above one half."""
    return (chances.double().logit(1e-7) / LOG_ODDS_STEP).ceil() - 1
