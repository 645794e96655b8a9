"""A client's sums under row privacy, in two steps. One row or group moves either step by at most 1.

1. A preview: the sum of its features and the classes' counts. They come back with noise.
2. Each class's sum of features, centred on the previewed mean and clipped; their summed products; and how
   well the names fit.

An encoder's features share a large common part. Without the centring, most of the length that a row is
allowed would be spent on that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.rows import Modality
from fedmm.method import NOISE_VARIANCE, PREVIEW, Shapes, Tensors

# How a row's length of 1 is shared out. In each step, the squares add up to 1.
PREVIEW_ROW, PREVIEW_COUNT = 0.2, 0.35
PREVIEW_FEATURES = sqrt(1 - PREVIEW_ROW**2 - PREVIEW_COUNT**2)
COUNT, NAMED, PRODUCTS, TOGETHER = 0.2, 0.15, 0.15, 0.06
FEATURES = sqrt(1 - COUNT**2 - NAMED**2 - PRODUCTS**2 - TOGETHER**2)
FARTHEST_ALONG = 0.35  # a row that lies farther along its class's name is clipped
RADIUS = 0.9  # of the usual distance from the centre: a row that lies farther is clipped


class Block(NamedTuple):
    """One encoder's part of a modality."""

    columns: slice
    length: float  # its part of a row's; the squares of a modality's add up to 1
    names: Tensor | None = None  # [classes, width]: the class names in its space, if it is a paired model


class Rows(NamedTuple):
    """A batch, in float64 on the CPU."""

    features: Mapping[Modality, Tensor]  # each block of length 1 at most
    present: Mapping[Modality, Tensor]
    members: Tensor  # [rows, lines]: 1 for each line that a row is summed into, of which it has at least one
    group_sizes: Tensor


@dataclass(frozen=True)
class PrivateSums:
    """What a client sends.

    Attributes:
        lines: One for each class; with several labels a row, one more for the rows that have none.
        blocks: Each modality's.
        importance: Each modality's part of a row's length, relative to the others that the row has.
        multiplied: The sets of modalities whose features are multiplied with each other. Each is in one.
    """

    lines: int
    blocks: Mapping[Modality, Sequence[Block]]
    importance: Mapping[Modality, float]
    multiplied: Sequence[Sequence[Modality]]

    def _width(self, modalities: Sequence[Modality]) -> int:
        return sum(self.blocks[each][-1].columns.stop for each in modalities)

    def shapes(self) -> Shapes:
        shapes: Shapes = {f"{PREVIEW}{NOISE_VARIANCE}": ()}
        for own in self.multiplied:
            shapes[f"{own[0]}/products"] = (self._width(own) * (self._width(own) + 1) // 2,)
            shapes[f"{own[0]}/together"] = (len(own), len(own))  # the weight of each block of the products
        for modality, blocks in self.blocks.items():
            width, previewed = blocks[-1].columns.stop, f"{PREVIEW}{modality}"
            shapes |= {
                f"{modality}/counts": (self.lines,),
                f"{modality}/sums": (self.lines, width),
                f"{modality}/named": (len(blocks),),
                f"{previewed}/named": (len(blocks),),
                f"{previewed}/size": (),
                f"{previewed}/total": (width,),
                f"{previewed}/counts": (self.lines,),
                f"{previewed}/radii": (1 + len(blocks),),
                f"{previewed}/centres/counts": (self.lines,),
                f"{previewed}/centres/sums": (self.lines, width),
            }
        return shapes

    def of(self, batches: Callable[[], Iterable[Rows]], preview: Callable[[Tensors], Tensors]) -> Tensors:
        previewed = preview(self.to_preview(batches()))
        told = self._told_by(previewed)
        return self.class_sums(batches(), told) | {PREVIEW + name: value for name, value in told.items()}

    def _weights(self, rows: Rows) -> dict[Modality, Tensor]:
        """Of each row in each modality. Over a group, the rows' lengths add up to 1 at most."""
        shown = {each: rows.present[each] * importance for each, importance in self.importance.items()}
        length = torch.stack(list(shown.values())).norm(dim=0).clamp(min=1e-12)
        return {each: own / length / rows.group_sizes for each, own in shown.items()}

    def to_preview(self, batches: Iterable[Rows]) -> Tensors:
        sums = self._zeros(f"{each}/{name}" for each in self.blocks for name in ("size", "total", "counts"))
        for rows in batches:
            per_line = 1 / rows.members.norm(dim=1)
            for modality, weights in self._weights(rows).items():
                weights = weights * per_line
                total = weights @ rows.features[modality]
                sums[f"{modality}/size"] += PREVIEW_ROW * weights.sum()
                sums[f"{modality}/total"] += PREVIEW_FEATURES * lengths_of(self.blocks[modality]) * total
                sums[f"{modality}/counts"] += PREVIEW_COUNT * weights @ rows.members
        return sums

    def _zeros(self, names: Iterable[str], prefix: str = PREVIEW) -> Tensors:
        shapes = self.shapes()
        return {name: torch.zeros(shapes[prefix + name], dtype=torch.float64) for name in names}

    def _told_by(self, previewed: Tensors) -> Tensors:
        """The preview, and what the server needs to undo the centring: each in a form that adds up."""
        told, variance = dict(previewed), previewed[NOISE_VARIANCE].item()
        for modality, blocks in self.blocks.items():
            size = size_of(previewed[f"{modality}/size"], variance)
            centre = centre_of(previewed[f"{modality}/total"], size, variance, blocks)
            radii = [RADIUS * spread_about(centre[block.columns]) ** 0.5 for block in blocks]
            counts = steadied(previewed[f"{modality}/counts"] / PREVIEW_COUNT, variance / PREVIEW_COUNT**2)
            told[f"{modality}/radii"] = size * torch.tensor([1, *radii], dtype=torch.float64)
            told[f"{modality}/named"] = torch.stack(
                [counts @ _directions(block, counts).square().sum(1) for block in blocks]
            )
            told[f"{modality}/centres/counts"] = counts
            told[f"{modality}/centres/sums"] = counts[:, None] * centre
        return told

    def class_sums(self, batches: Iterable[Rows], told: Tensors) -> Tensors:
        """`told` is all made from the preview, so these sums may depend on it in any way."""
        names = [f"{each}/{name}" for each in self.blocks for name in ("counts", "sums", "named")]
        sums = self._zeros([*names, *(f"{own[0]}/together" for own in self.multiplied)], "")
        products = {own[0]: torch.zeros([self._width(own)] * 2).double() for own in self.multiplied}
        # A row with several labels gives most of its length to the rarest, which the noise would drown.
        rarity = torch.stack([told[f"{each}/centres/counts"] for each in self.blocks]).sum(0).rsqrt()
        for rows in batches:
            members, weights = normalize(rows.members * rarity), self._weights(rows)
            clipped = {each: self._clipped(rows, each, told) for each in self.blocks}
            for modality, own in weights.items():
                weighted = members * own[:, None]
                sums[f"{modality}/counts"] += COUNT * weighted.sum(0)
                sums[f"{modality}/sums"] += FEATURES * weighted.T @ clipped[modality]
                sums[f"{modality}/named"] += NAMED * own @ self._along_names(rows, modality, told)
            # A product would otherwise be divided by its group's size twice.
            roots = {each: (own * rows.group_sizes.sqrt())[:, None] for each, own in weights.items()}
            for modalities in self.multiplied:
                joined = torch.cat([roots[each] * clipped[each] for each in modalities], 1)
                having = torch.cat([roots[each] for each in modalities], 1)
                products[modalities[0]].addmm_(joined.T, joined)
                sums[f"{modalities[0]}/together"] += TOGETHER * having.T @ having
        return sums | {f"{first}/products": PRODUCTS * triangle(own) for first, own in products.items()}

    def _clipped(self, rows: Rows, modality: Modality, told: Tensors) -> Tensor:
        """Centred, and in units of the radius, so that each block is at most as long as its share."""
        centre, radii, parts = _centre_in(told, modality), told[f"{modality}/radii"], []
        for block, radius in zip(self.blocks[modality], radii[1:] / radii[0], strict=True):
            offsets = rows.features[modality][:, block.columns] - centre[block.columns]
            parts.append(block.length * offsets / offsets.norm(dim=1, keepdim=True).clamp(min=radius))
        return torch.cat(parts, 1)

    def _along_names(self, rows: Rows, modality: Modality, told: Tensors) -> Tensor:
        """`[rows, blocks]`, of length 1 at most: how far each row lies along the names of its classes.

        The classes' sums tell this too, but with the noise of all their values.
        """
        offsets, blocks = rows.features[modality] - _centre_in(told, modality), self.blocks[modality]
        counts, members = told[f"{modality}/centres/counts"], normalize(rows.members)
        along = [
            (members @ _directions(block, counts) * offsets[:, block.columns]).sum(1) for block in blocks
        ]
        return (torch.stack(along, 1) / FARTHEST_ALONG).clamp(-1, 1) / sqrt(paired_among(blocks))


def triangle(symmetric: Tensor) -> Tensor:
    """Its upper half as a vector, scaled so that lengths and inner products are the whole matrix's."""
    rows, columns = torch.triu_indices(*symmetric.shape)
    return symmetric[rows, columns] * (2 - (rows == columns).double()).sqrt()


def _centre_in(told: Tensors, modality: Modality) -> Tensor:
    return told[f"{modality}/centres/sums"][0] / told[f"{modality}/centres/counts"][0]


def _directions(block: Block, counts: Tensor) -> Tensor:
    """`[lines, width]`: `name_directions`, with zeros for a line or a block that has no names."""
    directions = torch.zeros(len(counts), block.columns.stop - block.columns.start).double()
    if block.names is not None:
        directions[: len(block.names)] = name_directions(block.names, counts[: len(block.names)])
    return directions


def name_directions(names: Tensor, counts: Tensor) -> Tensor:
    """The names less their mean over the rows, in units of how far they lie apart."""
    return (names - counts @ names / counts.sum()) / names_apart(names)


def names_apart(names: Tensor) -> Tensor:
    return (names - names.mean(0)).square().sum(1).mean().sqrt().clamp(min=1e-9)


def paired_among(blocks: Sequence[Block]) -> int:
    return max(sum(block.names is not None for block in blocks), 1)


def lengths_of(blocks: Sequence[Block]) -> Tensor:
    """For each column, its block's."""
    sizes = [block.columns.stop - block.columns.start for block in blocks]
    lengths = torch.tensor([block.length for block in blocks], dtype=torch.float64)
    return lengths.repeat_interleave(torch.tensor(sizes))


def size_of(previewed: Tensor, variance: float) -> float:
    """The rows' summed weight. It is never taken to be less than its noise."""
    return max(previewed.item(), sqrt(variance), 1e-6) / PREVIEW_ROW


def centre_of(total: Tensor, size: float, variance: float, blocks: Sequence[Block]) -> Tensor:
    """The mean of the features, each block shrunk towards zero by as much as it is noise."""
    squares, parts = torch.linspace(0.05, 0.92, 30).double(), []  # that the true mean's length may have
    for block in blocks:
        scale = size * PREVIEW_FEATURES * block.length
        mean, noise = total[block.columns] / scale, variance / scale**2
        doubt = 2 * len(mean) * noise**2 + 4 * squares * noise + 1e-3
        belief = (-((squares + len(mean) * noise - mean @ mean) ** 2) / 2 / doubt).softmax(0)
        square = belief @ squares
        shrunk = mean * square / (square + len(mean) * noise)
        parts.append(shrunk * (0.96 / shrunk.norm()).clamp(max=1))
    return torch.cat(parts)


def spread_about(centre: Tensor) -> float:
    """The expected squared distance of features of length 1 from this estimate of their mean."""
    return 1 - centre.square().sum().item()


def steadied(counts: Tensor, variance: float) -> Tensor:
    """Noisy counts, drawn towards their mean by as much as their spread is noise. All are positive."""
    mean = counts.mean().clamp(min=max(sqrt(variance / len(counts)), 1e-6))
    offsets = counts - counts.mean()
    spreads = (torch.logspace(-1.3, 0.3, 12).double() * mean).square() + variance  # that they may have
    belief = (-(offsets.square().sum() / spreads + (len(counts) - 1) * spreads.log()) / 2).softmax(0)
    least = 0.3 * min(sqrt(variance) + 1e-6, mean.item())
    return (mean + offsets * (belief @ (1 - variance / spreads))).clamp(min=least)
