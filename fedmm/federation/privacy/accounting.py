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
    settings: Privacy
    releases: int

    @property
    def _single(self) -> tuple[float, float]:
        assert self.settings.epsilon
        return _calibrate(self.settings.epsilon, self.settings.delta)

    @property
    def multiplier(self) -> float:
        """Of the sensitivity, for the noise's deviation. Gaussian releases compose to exactly one."""
        return self._single[0] * sqrt(self.releases)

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
