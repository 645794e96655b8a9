"""Calibrating the private heads by how widely their scores vary within a class.

A calibrated score varies, among one class's rows, by as much as it sets them apart from the others. The rows'
summed products tell that variance. They are far too noisy to fit a covariance, but one number takes the noise
of only one value. Where even that is mostly noise, the scores are left as they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.baselines.multimodal import private_sums as sent
from fedmm.data.rows import Modality
from fedmm.method import NOISE_VARIANCE, Tensors
from fedmm.method.tensors import under

DEVIATIONS = 3  # of its noise are taken off a measured variance, so that noise alone all but never counts


class Scored(NamedTuple):
    """One modality's head, in the units of the clipped rows that were summed."""

    weight: Tensor  # [classes, width]
    means: Tensor  # [classes, width]: of each class's rows
    separation: Tensor  # [classes]: how much higher a class's rows score than the others


@dataclass(frozen=True)
class Scales:
    """Measures heads against the sums.

    Attributes:
        sums: Of all clients.
        widths: Of the modalities that were multiplied with each other, in order.
        shares: Of the rows, the share that has each class.
        is_multi_label: If not, only the differences between the classes' scores count.
        caution: The share of the separation that the variance may reach, as real rows stray more than
            normal ones.
    """

    sums: Tensors
    widths: Mapping[Modality, int]
    shares: Tensor
    is_multi_label: bool
    caution: float

    def multiple_for(self, heads: Mapping[Modality, Scored]) -> float:
        """That calibrates the sum of these heads. It never makes them surer, as the separation is a guess."""
        expected = self.shares @ torch.stack([head.separation for head in heads.values()]).sum(0)
        if not expected > 0:
            return 1
        weights = {each: self._differences(head.weight) for each, head in heads.items()}
        total, noise = self._variance_of(weights)
        within = total - DEVIATIONS * noise.sqrt() - self._between_classes(heads, weights)
        return (self.caution * expected / within.clamp(min=self.caution * expected)).item()

    def _differences(self, weight: Tensor) -> Tensor:
        return weight if self.is_multi_label else weight - self.shares @ weight

    def _variance_of(self, weights: Mapping[Modality, Tensor]) -> tuple[Tensor, Tensor]:
        """The scores' mean square over the rows and classes, and the variance of the noise on that."""
        classes, variance = len(self.shares), self.sums[NOISE_VARIANCE].item()
        joined = torch.cat([weights.get(each, torch.zeros(classes, w)) for each, w in self.widths.items()], 1)
        own = under(f"{next(iter(self.widths))}/", self.sums)
        together = own["together"] / sent.TOGETHER
        # Modalities that few rows have together are taken to be independent.
        rows = together.where(together > 2 * sqrt(variance) / sent.TOGETHER, torch.inf)
        sizes = torch.tensor([*self.widths.values()])
        rows = rows.repeat_interleave(sizes, 0).repeat_interleave(sizes, 1)
        asked = sent.triangle(joined.T @ (self.shares[:, None] * joined) / rows) / sent.PRODUCTS
        is_known = all(rows.diagonal()[joined.any(0)].isfinite())
        noise = variance * asked.square().sum() if is_known else torch.tensor(torch.inf)
        return asked @ own["products"], noise

    def _between_classes(
        self, heads: Mapping[Modality, Scored], weights: Mapping[Modality, Tensor]
    ) -> Tensor:
        scores = torch.stack([head.means @ weights[each].T for each, head in heads.items()]).sum(0)
        if self.is_multi_label:  # the rows that lack a label lie the other way from the centre
            return self.shares @ (scores.diagonal().square() * self.shares / (1 - self.shares))
        return self.shares @ scores.square() @ self.shares
