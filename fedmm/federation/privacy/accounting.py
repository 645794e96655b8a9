"""How much noise a guarantee takes, by Opacus' PRV accountant (Gopi et al., NeurIPS 2021).

Clients are sampled by the seed, which is no secret, so sampling amplifies nothing. What counts is the
number of releases of the client that takes part most often.
"""

import warnings
from dataclasses import dataclass
from functools import cache
from math import log, sqrt
from typing import Any

from fedmm.federation.privacy.settings import Privacy

SLACK = 0.001  # the share by which the accountant's bound may exceed the true epsilon


@dataclass(frozen=True)
class Guarantee:
    """A release's cost is one over the square of its noise multiplier. Gaussian releases' costs add up.

    Attributes:
        settings: The epsilon and delta that all releases together keep to.
        releases: How many this run makes of one client's rows.
        spent: The cost of what earlier runs released of the same rows.
        masked_sites: How many sites' messages the server sees only as a total, and so share the noise.
    """

    settings: Privacy
    releases: int
    spent: float = 0
    masked_sites: int = 0

    @property
    def _single(self) -> tuple[float, float]:
        assert self.settings.epsilon
        return _calibrate(self.settings.epsilon, self.settings.delta)

    @property
    def budget(self) -> float:
        """The cost that epsilon and delta allow in all."""
        return self._single[0] ** -2

    @property
    def multiplier(self) -> float:
        """Of the sensitivity, for the deviation of a release's noise."""
        return self._single[0] * sqrt(self.releases / (1 - self.spent / self.budget))

    @property
    def own_part(self) -> float:
        """Of that deviation, what one client adds. With the others' parts it suffices if one site colludes.

        The others may have spent nothing, and so add less than a site that has.
        """
        if not self.masked_sites:
            return 1
        honest_others = (self.masked_sites - 2) / (self.masked_sites - 1)
        return sqrt(1 - honest_others * (1 - self.spent / self.budget))

    def epsilon_for(self, cost: float) -> float:
        """One whose budget covers that cost, by the bound of zCDP."""
        return cost / 2 + sqrt(2 * cost * log(1 / self.settings.delta))

    def describe(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "epsilon": self._single[1],
            "delta": settings.delta,
            "unit": settings.unit,
            "noise": "clients" if settings.is_local else "server",
            "noise_multiplier": self.multiplier,
            "releases": self.releases,
            "clip": settings.clip if settings.unit == "client" else None,
        }


@cache
def _calibrate(epsilon: float, delta: float) -> tuple[float, float]:
    """The least multiplier for one release, and the epsilon that it spends."""
    from opacus.accountants import PRVAccountant
    from scipy.optimize import brentq

    def spent(multiplier: float) -> float:
        accountant = PRVAccountant()
        accountant.step(noise_multiplier=multiplier, sample_rate=1)
        with warnings.catch_warnings(action="ignore"):  # about the log of the chance not to be sampled
            return float(accountant.get_epsilon(delta, eps_error=SLACK * epsilon, delta_error=SLACK * delta))

    enough = (sqrt(2 * log(1 / delta)) + sqrt(2 * log(1 / delta) + 2 * epsilon)) / 2 / epsilon  # by zCDP
    least = enough / 2
    while spent(least) < epsilon:
        least /= 2
    multiplier = brentq(lambda each: spent(each) - (1 - SLACK / 10) * epsilon, least, enough, rtol=1e-6)
    while (total := spent(multiplier)) > epsilon:
        multiplier *= 1 + SLACK
    return multiplier, total
