"""Tuning a discriminant by its left-out scores, so that no row is held back for validation.

The server has only sums, so it first draws rows from the fitted Gaussians. Real rows stray towards similar
classes more than those do, so the clients then report how theirs score at a few multiples of the logits.
Without that report, as under `calibration=sums`, the model can be far too sure on real data.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fedmm.baselines.multimodal.discriminant import ENOUGH, Gaussians
from fedmm.utils.hashing import rng_for

STRENGTHS = (1.0, 4.0, 16.0)  # the shrinkages tried, as imaginary rows for each dimension
DRAWS, MOST_LOGITS = 3000, 2_000_000
LEAST_SCALE = 1e-4  # for features that say nothing
OCTAVES = torch.linspace(-2.5, 1.5, 9)  # the multiples that clients try are 2 to these powers


def tune(
    gaussians: Gaussians, strengths: list[float], zero_shot: Tensor | None
) -> tuple[float, float, float]:
    """The best strength, the scale of its logits, and the weight of the zero-shot ones."""
    known, able = gaussians.counts > 0, gaussians.counts * (gaussians.counts > ENOUGH)
    if known.sum() < 2 or not able.any():
        return strengths[len(strengths) // 2], 1 / gaussians.width**0.5, 1
    features, labels = draw_rows(gaussians, able)
    fits = []
    for strength in strengths:
        terms = [gaussians.discriminant(strength).left_out(features, labels)]
        terms += [] if zero_shot is None else [features @ zero_shot.T]
        stacked = torch.stack(terms, -1)
        margins = stacked - stacked[torch.arange(len(labels)), labels, None]
        loss, mix = _best_mix(margins[:, known], gaussians.counts[known])
        fits.append((round(loss, 9), strength, max(mix[0], LEAST_SCALE), max(mix[-1], 0)))
    return min(fits)[1:]


def draw_rows(gaussians: Gaussians, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Rows like those that were fitted, each class as widely spread as it was."""
    size = min(DRAWS, MOST_LOGITS // len(counts) + 1)
    labels = torch.searchsorted(counts.cumsum(0) / counts.sum(), (torch.arange(size) + 0.5) / size)
    means, axes = gaussians.means[labels], gaussians.axes
    # Drawn in the features' own axes, since rounding can turn the scatter's.
    noise = torch.from_numpy(rng_for("drawn rows").standard_normal(means.shape)) @ axes
    noise *= (gaussians.scatter / gaussians.freedom / gaussians.noise).sqrt()
    spread = (1 - means.square().sum(1, keepdim=True)).clamp(min=0)  # as the features have unit length
    return means + spread.sqrt() * noise @ axes.T, labels


def _best_mix(margins: Tensor, counts: Tensor) -> tuple[float, list[float]]:
    """The least cross-entropy of a mix of the terms in `[rows, classes, terms]`, and that mix."""
    from scipy.optimize import minimize

    prior, pull = counts.log(), 1 / counts.sum()  # which keeps it finite when no row is wrong

    @lru_cache(maxsize=1)  # SciPy asks for the three one after another
    def derivatives(*weights: float) -> tuple[float, Any, Any]:
        mix = margins.new_tensor(weights)
        logits = margins @ mix + prior
        weighted = logits.softmax(1)[..., None] * margins
        means = weighted.sum(1)
        curvature = (weighted.flatten(0, 1).T @ margins.flatten(0, 1) - means.T @ means) / len(margins)
        loss = logits.logsumexp(1).mean() + pull * mix.square().sum() / 2
        return (
            loss.item(),
            (means.mean(0) + pull * mix).numpy(),
            (curvature + pull * torch.eye(len(mix))).numpy(),
        )

    best = minimize(
        lambda mix: derivatives(*mix)[:2],
        [0.0] * margins.shape[2],
        method="trust-exact",
        jac=True,
        hess=lambda mix: derivatives(*mix)[2],
        options={"gtol": 1e-12},
    )
    return float(best.fun), best.x.tolist()


def best_multiples(losses: Tensor, expected: Tensor) -> Tensor:
    """From summed losses with an axis of OCTAVES for each modality. Few rows move little from `expected`."""
    fine = torch.linspace(OCTAVES[0], OCTAVES[-1], 129, dtype=losses.dtype)
    shape = [len(fine)] * losses.ndim
    smooth = interpolate(
        losses.view(1, 1, -1, len(OCTAVES)), [1, *shape][-2:], mode="bicubic", align_corners=True
    )
    octaves = torch.stack(torch.meshgrid(*[fine] * losses.ndim, indexing="ij"), -1).flatten(0, -2)
    belief = (-smooth.flatten() - (octaves - expected.log2()).square().sum(1)).softmax(0)
    return 2 ** (belief @ octaves)
