"""Several labels a row: how far to trust each encoder and each stand-in, from the clients' sums alone.

Each of these terms gives every label a linear score. The sums tell how far apart the scores of the rows
with and without a label lie, and how the terms' scores vary together, which is all that least squares needs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.baselines.multimodal.cuts import Sides
from fedmm.baselines.multimodal.stand_ins import centred, reliance_on

STRENGTH = 2  # of each encoder's shrinkage, as imaginary rows for each dimension


class LabelMoments:
    """What the sums of one modality say of its rows, and of those with each label and without it."""

    def __init__(self, counts: Tensor, sums: Tensor, products: Tensor) -> None:
        self.rows, width, counts = counts[-1].item(), sums.shape[1], counts[:-1]
        upper, self.mean = sums.new_zeros(width, width), sums[-1] / self.rows
        upper[*torch.triu_indices(width, width)] = products
        self.covariance = (upper + upper.triu(1).T) / self.rows - self.mean.outer(self.mean)
        self.shares, self.rarer_side = counts / self.rows, counts.minimum(self.rows - counts).clamp(min=0)
        self.is_known = self.rarer_side > 0.5  # some rows have the label, and some do not
        self.variances = self.shares * (1 - self.shares) * self.is_known  # of having it
        having = sums[:-1] / counts.clamp(min=0.5)[:, None]
        lacking = (sums[-1] - sums[:-1]) / (self.rows - counts).clamp(min=0.5)[:, None]
        self.difference = (having - lacking) * self.is_known[:, None]


class Scores(NamedTuple):
    """How some terms would score new rows."""

    gaps: Tensor  # [labels, terms]: the mean score of the rows with the label, less that of the others
    covariances: Tensor  # [labels, terms, terms], over all rows


class LabelHead(NamedTuple):
    """Each label's evidence from one input, which is added to its prior's log-odds."""

    weight: Tensor
    bias: Tensor
    sides: Sides


def fit_mix(
    moments: LabelMoments, blocks: Sequence[slice], stand_ins: Tensor, shrinkage: float | None
) -> LabelHead:
    """The evidence is a calibrated log-likelihood ratio.

    Args:
        moments: Of the joined features.
        blocks: Each encoder's columns among them.
        stand_ins: `[stand-ins, labels, width]`.
        shrinkage: Of each encoder's covariance, if the user chose it.
    """
    # What a stand-in's labels have in common is a term of its own, as labels need not exclude each other.
    helpers = torch.cat([centred(stand_ins), stand_ins - centred(stand_ins)])
    own, leverages = zip(*(_ridge(moments, block, shrinkage) for block in blocks), strict=True)
    terms = torch.cat([torch.stack(own), helpers])

    # 1. Mix all the terms, and scale each label's score to a likelihood ratio of two Gaussians.
    scores = _on_new_rows(terms, terms.new_tensor([*leverages, *[0] * len(helpers)]), moments)
    trust = _least_squares(scores, moments)
    gaps = (scores.gaps @ trust).clamp(min=0)
    slopes = gaps / (scores.covariances @ trust @ trust - moments.variances * gaps**2).clamp(min=1e-9)
    weight, gaps = slopes[:, None] * torch.einsum("t,tld->ld", trust, terms), slopes * gaps

    # 2. A label that is short of rows leans on the stand-ins, as they do best alone for the other labels.
    reliance = moments.is_known.double()
    alone = torch.zeros_like(weight)
    if len(helpers):
        reliance = reliance * reliance_on(moments.rarer_side)
        trust = _least_squares(_on_new_rows(helpers, helpers.new_zeros(len(helpers)), moments), moments)
        alone = torch.einsum("t,tld->ld", trust, helpers)
    weight = torch.lerp(alone, weight, reliance[:, None])
    gaps = torch.lerp((alone @ moments.covariance * alone).sum(1), gaps, reliance)

    # 3. The evidence is zero halfway between the rows with the label and those without.
    return LabelHead(weight, -(weight @ moments.mean + (0.5 - moments.shares) * gaps), Sides.calibrated(gaps))


def _ridge(moments: LabelMoments, block: slice, shrinkage: float | None) -> tuple[Tensor, float]:
    """One encoder's regression of each label, and how much of a row's fitted score is its own label."""
    covariance = moments.covariance[block, block]
    width = len(covariance)
    odds = shrinkage / max(1 - shrinkage, 1e-9) if shrinkage else STRENGTH * width / moments.rows
    penalty = odds * covariance.trace().clamp(min=1e-9) / width
    inverse = torch.linalg.inv(covariance + penalty * torch.eye(width).double())
    weight = torch.zeros_like(moments.difference)
    weight[:, block] = moments.difference[:, block] @ inverse
    return weight, min(((inverse * covariance).sum().item() + 1) / moments.rows, 0.98)


def _on_new_rows(terms: Tensor, leverages: Tensor, moments: LabelMoments) -> Scores:
    """A row that is left out of a fit scores (s - h z) / (1 - h), where s is its score when it is in.

    Here h is the term's mean leverage, as in generalised cross-validation, and z is the row's target: its
    label less the mean, over the label's variance.
    """
    gaps = torch.einsum("tld,ld->lt", terms, moments.difference)  # also the covariance of s and z
    covariances = torch.einsum("sld,tld->lst", terms @ moments.covariance, terms)
    seen = leverages / moments.variances.where(moments.is_known, torch.inf)[:, None]  # h times z's variance
    left = gaps - seen
    covariances = covariances - left[:, :, None] * leverages - leverages[:, None] * gaps[:, None]
    kept = 1 - leverages
    return Scores(left / kept, covariances / kept.outer(kept))


def _least_squares(scores: Scores, moments: LabelMoments) -> Tensor:
    """The terms' weights, none negative, that best tell all the known labels. Each has a standard prior."""
    from scipy.optimize import nnls

    worth = moments.rows * moments.variances
    overlaps = torch.einsum("l,lst->st", worth, scores.covariances)
    root = torch.linalg.cholesky(overlaps + torch.eye(len(overlaps)))
    return torch.from_numpy(nnls(root.T.numpy(), torch.linalg.solve(root, worth @ scores.gaps).numpy())[0])
