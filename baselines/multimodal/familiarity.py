"""One linear score that tells an input's usual features from any others, fitted from the clients' sums.

It is a ridge regression of the constant 1 on the features. Rows like the training rows score near 1, whatever
their class, and others far lower. The score is linear, so the sums also tell its mean and its variance, from
which the cut follows. What is stored is a single blend of all the rows, and no class's mean.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedmm.baselines.multimodal.private_fit import Means

LEAST_ROWS = 8  # a blend of fewer would be too close to each of them
STRENGTH = 16  # of the shrinkage, as imaginary rows for each dimension
# Real rows stray far below the mean more often than normal ones, and the more so the less room the score
# has above it. These widen the deviation; they were chosen on validation rows of the sample datasets.
TAIL, TAIL_OF_SKEW = 1.0, 1.0
# Under noise, the rows' deviation along their mean, as a share of their mean distance from it.
USUAL_DEVIATION = 0.3


def from_sums(rows: float, total: Tensor, products: Tensor, blocks: Sequence[slice]) -> Tensor:
    """An input's `FeatureModel.familiarity`.

    Args:
        rows: How many have the input.
        total: The sum of their features.
        products: The upper triangle of the sum of their outer products.
        blocks: Each encoder's columns.
    """
    width = len(total)
    if rows < LEAST_ROWS - 0.5:
        return _always_strange(width)
    mean, upper = total / rows, total.new_zeros(width, width)
    upper[*torch.triu_indices(width, width)] = products / rows
    moments = upper + upper.triu(1).T
    covariance = moments - mean.outer(mean)

    # Each encoder's score, in units of its own deviation. A new row falls short of 1 by 1 / (1 - leverage)
    # times as much as a row of the fit, as in generalised cross-validation.
    weight, stretched, expected, room = torch.zeros_like(mean), torch.zeros_like(mean), 0.0, 0.0
    for block in blocks:
        own, spread = moments[block, block], covariance[block, block].trace()
        if spread < 1e-9:  # the rows are all one, which the score would be too
            return _always_strange(width)
        inverse = torch.linalg.inv(own + STRENGTH * spread / rows * torch.eye(len(own)))
        line, kept = inverse @ mean[block], 1 - (inverse * own).sum() / rows
        deviation = (line @ covariance[block, block] @ line).clamp(min=1e-18).sqrt() / kept
        weight[block], stretched[block] = line / deviation, line / deviation / kept
        own_mean = 1 - (1 - line @ mean[block]) / kept
        expected += (own_mean / deviation).item()
        room += ((line.norm() - own_mean) / deviation).item()

    deviation = (stretched @ covariance @ stretched).sqrt().item()
    widening = (TAIL + TAIL_OF_SKEW * deviation / room) * (1 + 3 / rows)  # few rows tell a deviation badly
    return _standardised(weight, expected, widening * deviation)


def from_noisy_means(encoders: Sequence[Means]) -> Tensor:
    """The same where only the mean can be told from the noise. The doubt about it widens the cut."""
    parts, expected, variance, shared = [], 0.0, 0.0, 0.0
    for means in encoders:
        # The direction is the preview's, and how far the rows lie along it is measured by the later sums.
        direction = torch.nn.functional.normalize(means.raw_centre, dim=0)
        length = means.centre.norm().item()
        of_rows = USUAL_DEVIATION * (1 - length)
        of_noise = means.centre_noise * (1 - length**2) / max(means.raw_centre.square().sum().item(), 1e-12)
        own_variance = of_rows**2 + of_noise + means.mean_noise
        share = (1 - length) / own_variance * length**2 / (length**2 + len(direction) * means.centre_noise)
        parts.append(share * direction)
        expected += share * (direction @ means.mean).item()
        variance += share**2 * (of_noise + means.mean_noise)
        shared += share * of_rows  # a row that is odd to one encoder is odd to the others
    return _standardised(torch.cat(parts), expected, max(variance + shared**2, 1e-24) ** 0.5)


def _standardised(weight: Tensor, expected: float, deviation: float) -> Tensor:
    return torch.cat([-weight, weight.new_tensor([expected])]) / deviation


def _always_strange(width: int) -> Tensor:
    return torch.cat([torch.zeros(width), torch.tensor([100.0])])
