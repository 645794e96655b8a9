"""From noisy class sums to calibrated linear heads.

In each encoder's space, a class's mean is taken to lie some way along its name's embedding, if there is one,
plus a random part of unknown size. Both are estimated over all classes together, which averages the noise
away. Each then gives a log-likelihood ratio that allows for the noise that is left. As the noise grows, the
second fades, and what remains is the zero-shot model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from fedmm.baselines.multimodal import private_sums as sent
from fedmm.baselines.multimodal.private_scales import Scored
from fedmm.baselines.multimodal.private_sums import Block, steadied
from fedmm.data.rows import InputKind, Modality
from fedmm.encoders.clip.paired import SCALE
from fedmm.method import NOISE_VARIANCE, PREVIEW, Tensors
from fedmm.method.tensors import under


class Names(NamedTuple):
    """What is expected of the class names in one modality. Their embeddings are centred, and of length 1."""

    along: float  # how far a class's mean lies along its name
    doubt: float  # the deviation of that
    sharpness: float  # one over the rows' variance along a name
    bias: float  # the deviation of the mean row along a name; with 0, logits are left as zero-shot has them


@dataclass(frozen=True)
class Beliefs:
    """What cannot be measured through the noise. All were chosen on validation rows of the sample datasets.

    Attributes:
        apart: The squared distance of a class's mean from the centre that is expected among ten classes.
        growth: The power of the number of classes with which that grows.
        paired: Its multiple for a paired model, whose features lie closer together.
        text: Its multiple for texts.
        directions: Along the line to a class's mean, the rows vary by their spread over this.
        overlap: The power of the number of encoders that their summed evidence is divided by.
        caution: See `Scales`.
        names: By modality.
    """

    apart: float
    growth: float
    paired: float
    text: float
    directions: float
    overlap: float
    caution: float
    names: dict[Modality, Names]


ONE_LABEL = Beliefs(
    apart=0.01,
    growth=1.5,
    paired=0.2,
    text=0.2,
    directions=20,
    overlap=0.1,
    caution=0.7,
    names={"image": Names(0.08, 0.08, 450, 0), "text": Names(0.013, 0.03, 100, 0.06)},
)
SEVERAL_LABELS = Beliefs(
    apart=0.008,
    growth=0,
    paired=0.6,
    text=1,
    directions=22,
    overlap=0.1,
    caution=1,
    names={"image": Names(0.075, 0.02, 250, 0.04), "text": Names(0.02, 0.02, 450, 0.08)},
)
FIELD_DIRECTIONS = 1.5  # `Beliefs.directions` for a field, which has few
MOST_APART = 0.3  # that is expected, however many classes there are
APART_DOUBT = 1.2  # the deviation of the logarithm of `Beliefs.apart`


@dataclass(frozen=True)
class Means:
    """What the sums say of one encoder's features.

    Attributes:
        offsets: `[classes, width]`, from the centre to each class's mean.
        noise: `[classes]`, the variance of each value of an offset.
        counts: `[classes]`, of the rows behind them.
        from_sites: `[classes, width]`, from the centre of each class's sites to that of all.
        unit: The length of features that a clipped row's length of 1 stands for.
        centre: The mean row, shrunk by as much as it is noise.
        raw_centre: The same, as it was sent.
        centre_noise: The variance of each of its values.
        names: `[classes, width]`, the class names in its space, if it is a paired model.
        along: How far the rows lie along their names, as the clients measured it; times its precision.
        along_precision: One over the variance of that.
        mean: The mean row as the classes' sums have it. Its noise is not the centre's.
        mean_noise: The variance of each of its values.
    """

    offsets: Tensor
    noise: Tensor
    counts: Tensor
    from_sites: Tensor
    unit: Tensor
    centre: Tensor
    raw_centre: Tensor
    centre_noise: float
    names: Tensor | None
    along: float
    along_precision: float
    mean: Tensor
    mean_noise: float


class Evidence(NamedTuple):
    """One encoder's linear layer."""

    weight: Tensor
    bias: Tensor
    scored: Scored

    @classmethod
    def of_all(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """The sum of several encoders', as one layer on their joined features."""
        scored = Scored(
            torch.cat([part.scored.weight for part in parts], 1),
            torch.cat([part.scored.means for part in parts], 1),
            torch.stack([part.scored.separation for part in parts]).sum(0),
        )
        bias = torch.stack([part.bias for part in parts]).sum(0)
        return cls(torch.cat([part.weight for part in parts], 1), bias, scored)

    def times(self, multiple: float) -> "Evidence":
        weight, means, separation = self.scored
        scored = Scored(multiple * weight, means, multiple * separation)
        return Evidence(multiple * self.weight, multiple * self.bias, scored)


def means_in(sums: Tensors, modality: Modality, blocks: Sequence[Block], classes: int) -> Iterator[Means]:
    """For each of a modality's encoders."""
    told, preview_variance = under(f"{PREVIEW}{modality}/", sums), sums[PREVIEW + NOISE_VARIANCE].item()
    variance, size = sums[NOISE_VARIANCE].item(), sent.size_of(told["size"], preview_variance)
    counts = steadied(sums[f"{modality}/counts"] / sent.COUNT, variance / sent.COUNT**2)
    shares, centre = counts / counts.sum(), sent.centre_of(told["total"], size, preview_variance, blocks)
    # Each site centred its rows on its own mean. For each class, this is the mean of its sites' centres.
    of_class = told["centres/counts"][:, None]
    usual = told["centres/sums"].sum(0) / of_class.sum()
    centres = (told["centres/sums"] / of_class.clamp(min=1e-12)).where(of_class > 0, usual)
    for number, block in enumerate(blocks):
        # The clients' sum along the names is this many times how far a row lies along its own.
        named = (
            told["named"][number].item() * sent.NAMED / sent.FARTHEST_ALONG / sent.paired_among(blocks) ** 0.5
        )
        unit = told["radii"][1 + number] / told["radii"][0] / (sent.FEATURES * block.length)
        means = (
            centres[:, block.columns] + unit * sums[f"{modality}/sums"][:, block.columns] / counts[:, None]
        )
        noise = variance * (unit / counts).square() * (1 - 2 * shares + len(shares) * shares.square())
        scale = size * sent.PREVIEW_FEATURES * block.length
        yield Means(
            (means - shares @ means)[:classes],
            noise[:classes],
            counts[:classes],
            (shares @ means - centres[:, block.columns])[:classes],
            unit * sent.FEATURES,
            centre[block.columns],
            told["total"][block.columns] / scale,
            preview_variance / scale**2,
            block.names,
            sums[f"{modality}/named"][number].item() * named / variance,
            named**2 / variance,
            shares @ means,
            variance * len(counts) * (unit / counts.sum()).item() ** 2,
        )


def class_shares(sums: Tensors, modalities: Sequence[Modality], classes: int, is_multi_label: bool) -> Tensor:
    """Of the rows, the share that has each class."""
    variance = len(modalities) * sums[PREVIEW + NOISE_VARIANCE].item()
    counts, size = (
        torch.stack([sums[f"{PREVIEW}{each}/{name}"] for each in modalities]).sum(0)
        for name in ("counts", "size")
    )
    counts = steadied(counts / sent.PREVIEW_COUNT, variance / sent.PREVIEW_COUNT**2)
    if not is_multi_label:
        return counts / counts.sum()
    return (counts[:classes] / sent.size_of(size, variance)).clamp(1e-6, 0.99)


def evidence_of(means: Means, kind: InputKind, beliefs: Beliefs, having: Tensor) -> Evidence:
    """One encoder's log-likelihood ratios.

    Args:
        means: What the sums say of its features.
        kind: Of the input that it reads.
        beliefs: For this kind of task.
        having: With several labels a row, each label's share of the rows, since it is told from the rows
            that lack it. Otherwise zeros.
    """
    having = having.clamp(max=0.9)
    stretch = (1 / (1 - having))[:, None]  # from an offset to the step between the two sides' means
    middle = (1 - 2 * having)[:, None] * stretch / 2  # from an offset to the point halfway between them
    (classes, width), spread = means.offsets.shape, sent.spread_about(means.centre)
    noise = means.noise + spread / width / means.counts

    named, weight, bias = (
        torch.zeros_like(means.offsets),
        torch.zeros_like(means.offsets),
        torch.zeros(classes),
    )
    if means.names is not None:
        named, weight, centring = _by_names(means, means.names, beliefs.names[kind])
        weight = weight * stretch
        bias = -centring * (weight * (means.raw_centre + middle * named)).sum(1)

    expected = min(beliefs.apart * (classes / 10) ** beliefs.growth, MOST_APART)
    expected *= 1 if means.names is None else beliefs.paired
    expected *= beliefs.text if kind == "text" else 1
    directions = FIELD_DIRECTIONS if kind == "field" else beliefs.directions
    rest = means.offsets - named
    apart = _likely_apart(rest, noise, expected, spread)
    own = stretch * rest * (apart / (apart * spread / directions + spread * noise))[:, None]
    likely = named + rest * (apart / (apart + width * noise))[:, None]
    bias = bias - (own * (means.centre + middle * likely)).sum(1)
    weight = weight + own
    separation = (weight * stretch * likely).sum(1)
    return Evidence(
        weight, bias, Scored(weight * means.unit, (likely + means.from_sites) / means.unit, separation)
    )


def _by_names(means: Means, names: Tensor, expected: Names) -> tuple[Tensor, Tensor, float]:
    """The offsets that the names account for, their weights, and how far to centre their logits."""
    length, names = sent.names_apart(names), sent.name_directions(names, means.counts)
    variances = means.noise + 1 / expected.sharpness / means.counts
    # Three estimates, each weighed by its precision: the classes' sums, the clients' own, and the belief.
    weighed = ((means.offsets * names).sum(1) / variances).sum() + means.along
    precision = (names.square().sum(1) / variances).sum() + means.along_precision
    along = ((weighed + expected.along / expected.doubt**2) / (precision + 1 / expected.doubt**2)).clamp(
        min=0
    )
    centring = expected.bias**2 / (expected.bias**2 + means.centre_noise + 1e-12)
    scale = along / (1 / expected.sharpness + centring * means.centre_noise)
    return along * names, scale.clamp(max=SCALE * length) * names, centring


def _likely_apart(offsets: Tensor, noise: Tensor, expected: float, spread: float) -> Tensor:
    """The posterior mean of the squared length that these offsets have without their noise."""
    width, tried = offsets.shape[1], spread * torch.logspace(-3.5, 0, 28).double()
    variances = tried[:, None] / width + noise
    likelihood = -(offsets.square().sum(1) / variances + width * variances.log()).sum(1) / 2
    return (likelihood - ((tried.log() - log(expected)) / APART_DOUBT).square() / 2).softmax(0) @ tried
