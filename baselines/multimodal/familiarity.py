"""One linear score that tells an input's usual features from any others, fitted from the clients' sums.

It is a ridge regression of the constant 1 on the features. Rows like the training rows score near 1, whatever
their class, and others far lower. The score is linear, so the sums also tell its mean and its variance, from
which the cut follows. What is stored is a single blend of all the rows, and no class's mean.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.baselines.multimodal.private_fit import Means
from fedmm.encoders.clip.paired import PairedImages
from fedmm.method.joined import JoinedFeatures

LEAST_ROWS = 8  # a blend of fewer would be too close to each of them
# These were chosen on validation rows of the sample datasets.
STRENGTH = 8  # of the shrinkage, as imaginary rows for each dimension
TAIL = 1.45  # widens the deviation, as real rows fall far short of the mean more often than normal ones
FEW_ROWS = 6  # with so many, the deviation is doubled for being badly known
# Under noise, the rows' deviation along a mean of length l is taken to be this times the root of l (1 - l).
USUAL_DEVIATION, OF_PAIRED_IMAGES = 0.22, 0.13
FAR = 100.0  # beyond any cut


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
        return _constant(width, FAR)  # the model has hardly seen this input
    mean, upper = total / rows, total.new_zeros(width, width)
    upper[*torch.triu_indices(width, width)] = products / rows
    moments = upper + upper.triu(1).T
    covariance = moments - mean.outer(mean)

    # Rows that share a note or an image are worth only one. The rank tells how many are different.
    different = int((torch.linalg.eigvalsh(moments) * rows > 1e-6).sum())
    if different < width - 2 * len(blocks):  # a norm layer may leave a direction or two unused
        rows = min(rows, different)
    if rows < LEAST_ROWS - 0.5:  # a few stock phrases, of which nothing may be stored
        return _constant(width, -FAR)

    # Each encoder's score, in units of its own deviation. A new row falls short of 1 by 1 / (1 - leverage)
    # times as much as a row of the fit, as in generalised cross-validation.
    weight, stretched, expected = torch.zeros_like(mean), torch.zeros_like(mean), 0.0
    for block in blocks:
        own, spread = moments[block, block], covariance[block, block].trace().clamp(min=1e-9)
        inverse = torch.linalg.inv(own + STRENGTH * spread / rows * torch.eye(len(own)))
        line, kept = inverse @ mean[block], 1 - (inverse * own).sum() / rows
        deviation = (line @ covariance[block, block] @ line).clamp(min=1e-18).sqrt() / kept
        weight[block], stretched[block] = line / deviation, line / deviation / kept
        own_mean = 1 - (1 - line @ mean[block]) / kept
        expected += (own_mean / deviation).item()

    of_their_sum = (stretched @ covariance @ stretched).clamp(min=1e-18).sqrt().item()
    return _standardised(weight, expected, TAIL * (1 + FEW_ROWS / rows) * of_their_sum)


def from_noisy_means(encoders: Sequence[Means], features: JoinedFeatures) -> Tensor:
    """The same where only the mean can be told from the noise. The doubt about it widens the cut."""
    parts, expected, of_noise, of_rows = [], 0.0, 0.0, 0.0
    for means, encoder in zip(encoders, features.encoders, strict=True):
        # The direction is the preview's, and how far the rows lie along it is measured by the later sums.
        direction, length = normalize(means.raw_centre, dim=0), means.centre.norm().item()
        along = (direction @ means.mean).item()
        true_part = length**2 / (length**2 + len(direction) * means.centre_noise + 1e-12)  # of the direction
        usual = OF_PAIRED_IMAGES if isinstance(encoder, PairedImages) else USUAL_DEVIATION
        deviation = usual * (length * (1 - length) * true_part) ** 0.5
        noise = (1 - true_part) * (1 - length**2) / len(direction) + means.mean_noise
        share = deviation / (deviation**2 + noise + 1e-12)
        parts.append(share * direction)
        expected += share * along
        of_noise += share**2 * noise
        of_rows += share * deviation  # a row that is odd to one encoder is odd to the others
    expected -= of_noise**0.5  # noise in it moves all rows alike, so one unlucky draw could flag them all
    return _standardised(torch.cat(parts), expected, max(of_noise + of_rows**2, 1e-24) ** 0.5)


def _standardised(weight: Tensor, expected: float, deviation: float) -> Tensor:
    return torch.cat([-weight, weight.new_tensor([expected])]) / deviation


def _constant(width: int, strangeness: float) -> Tensor:
    return torch.cat([torch.zeros(width), torch.tensor([strangeness])])
