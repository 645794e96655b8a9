"""How far to trust each encoder's discriminant and each stand-in, fitted from the clients' sums alone.

A class's logit is a weighted sum of such terms, so the weights are a small logistic regression. It is fitted
on rows drawn from the classes' Gaussians. To learn what stand-ins are worth for a class that has no rows, it
pretends that some of the classes which do have rows have none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.baselines.multimodal.calibration import LEAST_SCALE, draw_rows
from fedmm.baselines.multimodal.discriminant import ENOUGH, Discriminant, Gaussians, Moments
from fedmm.baselines.multimodal.stand_ins import centred, reliance_on
from fedmm.utils.hashing import rng_for

MANY_LACKING = 1 / 3  # of the rows
TRIALS = 12  # each hides other classes
HIDDEN_SHARE = (0.1, 0.5)  # of the classes in a trial: enough to learn from, and enough left to compare with


class Mix(NamedTuple):
    """The logits are `reliance` times the discriminant's, plus `features @ weight.T + bias`."""

    discriminant: Discriminant  # of all the encoders, each at its weight
    reliance: Tensor  # [classes]
    weight: Tensor  # [classes, width]
    bias: Tensor


class Trust(NamedTuple):
    """The regression's weights. Where there are two, they are for classes with rows and without."""

    encoders: Tensor
    stand_ins: Tensor  # [2, stand-ins]
    centring: Tensor  # [2, stand-ins]: of the stand-ins' logits at the mean row, which are taken off
    offset: Tensor  # [1], for a class without rows

    def flat(self) -> Tensor:
        return torch.cat([each.flatten() for each in self])

    def with_values(self, flat: Tensor) -> "Trust":
        parts = flat.split([each.numel() for each in self])
        return Trust(*(part.view_as(each) for part, each in zip(parts, self, strict=True)))


def fit_mix(
    moments: Moments,
    blocks: Sequence[slice],
    discriminants: Sequence[Discriminant],
    stand_ins: tuple[Tensor, Tensor],
    prior: Tensor,
    is_tuned: bool = True,
) -> Mix:
    """Fit one modality.

    Args:
        moments: Of the joined features.
        blocks: Each encoder's columns among them.
        discriminants: Each encoder's, at the scale that suits it alone.
        stand_ins: What `StandIns.weights` gives.
        prior: The classes' log-probabilities.
        is_tuned: If not, the encoders count equally and the names as they do in zero-shot.
    """
    weights, is_names = centred(stand_ins[0]), stand_ins[1].double()
    counts = discriminants[0].counts
    reliance = reliance_on(counts)
    discriminants = [_without_noise_penalty(each) for each in discriminants]
    centre = moments.sums.sum(0) / moments.counts.sum()

    zero_shot = (is_names / is_names.sum().clamp(min=1)).expand(2, -1)
    equal = torch.full([len(blocks)], 1 / len(blocks)).double()
    trust = Trust(equal, zero_shot, torch.zeros_like(zero_shot), torch.zeros(1).double())
    if is_tuned and counts.count_nonzero() > 1 and (counts > ENOUGH).any():
        lacking = (prior.exp() * (1 - reliance)).sum().item()
        trust = _fitted(trust, moments, blocks, discriminants, weights, prior, lacking)
    elif is_tuned:
        trust = trust._replace(stand_ins=_without_trials(moments, weights, stand_ins[1], prior))

    sides = torch.stack([reliance, 1 - reliance], 1)
    weight = torch.einsum("cs,scd->cd", sides @ trust.stand_ins, weights)
    bias = (1 - reliance) * trust.offset - ((sides @ trust.centring) * (weights @ centre).T).sum(1)
    return Mix(
        Discriminant.joined(discriminants, trust.encoders.clamp(min=LEAST_SCALE)), reliance, weight, bias
    )


def untried(is_names: Tensor) -> Tensor:
    """Each stand-in's weight where nothing tells how good it is.

    Names that mean nothing lie close together, and so leave the answer to the other modality.
    """
    return torch.full([len(is_names)], 1 / max(int(is_names.sum()), 1)).double()


def _without_trials(moments: Moments, stand_ins: Tensor, is_names: Tensor, prior: Tensor) -> Tensor:
    """`Trust.stand_ins` if only one class has rows, or each has only one: too few to draw more from."""
    weights, known = untried(is_names).repeat(2, 1), moments.counts > 0
    if known.sum() > 1 and is_names.any():
        # The names can be tried on those rows. The other modality cannot, as it has the same rows' halves.
        rows = moments.sums[known] / moments.counts[known, None]
        logits = rows @ stand_ins[is_names].mean(0)[known].T
        found = _regress(logits[..., None], torch.arange(len(rows)), prior[known], torch.ones(1), len(rows))
        weights[:, is_names] *= found.clamp(min=0)
        weights[0, ~is_names] = 0
    return weights


def _without_noise_penalty(discriminant: Discriminant) -> Discriminant:
    """The mean of few rows lies far from every new row, which would hand that class's rows to the others."""
    counts, noise = discriminant.counts, discriminant.influence[2]
    excess = 1 / counts.clamp(min=1) - counts.count_nonzero() / counts.sum()
    return discriminant._replace(bias=discriminant.bias + noise * excess)


def _fitted(
    untuned: Trust,
    moments: Moments,
    blocks: Sequence[slice],
    discriminants: Sequence[Discriminant],
    stand_ins: Tensor,
    prior: Tensor,
    lacking: float,
) -> Trust:
    """`lacking` is the share of the rows whose class needs a stand-in."""
    known = (moments.counts > 0).nonzero()[:, 0]

    # 1. Draw rows, whose blocks vary together as the real ones do.
    able = discriminants[0].counts * (discriminants[0].counts > ENOUGH)
    features, labels = draw_rows(Gaussians(moments.at_unit_length()), able)
    features *= len(blocks) ** 0.5

    # 2. Deal them out to trials. A trial's mean row is that of the classes which it does not hide.
    hidden = _hidden_classes(len(known), lacking)
    shown = 1 - hidden
    centres = shown @ moments.sums[known] / (shown @ moments.counts[known])[:, None]
    trials = torch.arange(len(labels)) % TRIALS
    sides = torch.stack([shown, hidden], -1)[trials]  # [rows, classes, 2]

    # 3. Work out each term's logits, in the order of `Trust`.
    own = [
        each.left_out(features[:, block], labels) for each, block in zip(discriminants, blocks, strict=True)
    ]
    at_rows = torch.einsum("rd,scd->rcs", features, stand_ins[:, known])
    at_centres = torch.einsum("td,scd->tcs", centres, stand_ins[:, known])[trials]
    terms = [
        torch.stack(own, -1)[:, known] * sides[..., :1],
        (sides[..., None] * at_rows[:, :, None]).flatten(2),
        -(sides[..., None] * at_centres[:, :, None]).flatten(2),
        sides[..., 1:],
    ]

    # 4. Fit. Where the drawn rows cannot tell two mixes apart, the expected one wins. If no class lacks rows,
    # that is the discriminants alone. If many do, it is zero-shot, as a discriminant may take a class that it
    # never saw for an extreme one of its own.
    leaning = min(1, lacking / MANY_LACKING)
    expected = untuned._replace(
        encoders=(1 - leaning) * untuned.encoders,
        stand_ins=untuned.stand_ins * torch.tensor([[leaning], [1]]),
    )
    places, rows = torch.searchsorted(known, labels), moments.counts.sum().item()
    return untuned.with_values(_regress(torch.cat(terms, -1), places, prior[known], expected.flat(), rows))


def _hidden_classes(classes: int, lacking: float) -> Tensor:
    """`[TRIALS, classes]` of 0 and 1."""
    hidden = torch.zeros(TRIALS, classes).double()
    if lacking > 1e-9:
        count = max(1, int(classes * min(max(lacking, HIDDEN_SHARE[0]), HIDDEN_SHARE[1])))
        for number, trial in enumerate(hidden):
            trial[rng_for("hidden classes", number).permutation(classes)[:count]] = 1
    return hidden


def _regress(terms: Tensor, labels: Tensor, prior: Tensor, expected: Tensor, rows: float) -> Tensor:
    """The weights of `[drawn rows, classes, terms]` with the least cross-entropy.

    Only the last may be negative. Each has a standard normal prior about what is `expected`, which counts for
    as much as it would beside the real `rows`.
    """
    from scipy.optimize import minimize

    margins = terms - terms[torch.arange(len(labels)), labels, None]
    # The search goes in units of each term's size, or it would crawl.
    units = 1 / (margins.square().mean((0, 1)) + 1 / rows).sqrt()

    def loss_and_slope(steps: object) -> tuple[float, object]:
        weights = units * torch.as_tensor(steps)
        logits, excess = margins @ weights + prior, weights - expected
        loss = logits.logsumexp(1).mean() + excess.square().sum() / 2 / rows
        slope = logits.softmax(1).flatten() @ margins.flatten(0, 1) / len(margins) + excess / rows
        return loss.item(), (units * slope).numpy()

    bounds = [(0, None)] * (len(expected) - 1) + [(None, None)]
    best = minimize(
        loss_and_slope,
        [0.0] * len(expected),
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        options={"ftol": 1e-15, "gtol": 1e-9},
    )
    return units * torch.from_numpy(best.x)
