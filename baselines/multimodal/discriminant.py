"""A linear discriminant of unit-length features: the sums that it needs, its fit, and its left-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

ENOUGH = 1.5  # a class with more rows than this is still there when one is left out


@dataclass(frozen=True)
class Moments:
    """Each row counts once, shared equally among its variants: its views, or its captions.

    The features may be several encoders' side by side, each a block of unit length.
    """

    counts: Tensor  # [classes]
    sums: Tensor  # [classes, width]
    products: Tensor  # the upper triangle of the sum of outer products
    spread: Tensor  # the number of variants; and for each block, the summed squared length of the rows' means

    @classmethod
    def of(
        cls,
        features: Tensor,
        owners: Tensor,
        labels: Tensor,
        classes: int,
        blocks: Sequence[slice] = (slice(None),),
    ) -> "Moments":
        weighted, width = features / torch.bincount(owners)[owners, None], features.shape[1]
        rows = features.new_zeros(len(labels), width).index_add(0, owners, weighted)
        return cls(
            torch.bincount(labels, minlength=classes).double(),
            features.new_zeros(classes, width).index_add(0, labels, rows),
            (weighted.T @ features)[*torch.triu_indices(width, width)],
            features.new_tensor([len(features), *(rows[:, block].square().sum() for block in blocks)]),
        )

    @staticmethod
    def shapes(classes: int, width: int, blocks: int = 1) -> dict[str, tuple[int, ...]]:
        return {
            "counts": (classes,),
            "sums": (classes, width),
            "products": (width * (width + 1) // 2,),
            "spread": (1 + blocks,),
        }

    def by_block(self, blocks: Sequence[slice]) -> list["Moments"]:
        """What each encoder's features would have given alone."""
        width, parts = self.sums.shape[1], []
        upper = self.sums.new_zeros(width, width)
        upper[*torch.triu_indices(width, width)] = self.products
        for number, block in enumerate(blocks, 1):
            own = upper[block, block]
            products = own[*torch.triu_indices(*own.shape)]
            parts.append(Moments(self.counts, self.sums[:, block], products, self.spread[[0, number]]))
        return parts

    def at_unit_length(self) -> "Moments":
        """As if the joined features had been scaled to make one block."""
        blocks = len(self.spread) - 1
        spread = torch.stack([self.spread[0], self.spread[1:].mean()])
        return Moments(self.counts, self.sums / blocks**0.5, self.products / blocks, spread)


class Discriminant(NamedTuple):
    weight: Tensor  # [classes, width]
    bias: Tensor
    means: Tensor
    counts: Tensor  # of independent observations; 0 for a class that it does not know
    influence: Tensor  # of one row on the fit: see `left_out`. Three values for each block

    @classmethod
    def joined(cls, parts: Sequence["Discriminant"], scales: Tensor) -> "Discriminant":
        """The sum of several blocks' discriminants, each times its scale."""
        scaled = list(zip(parts, scales.tolist(), strict=True))
        return cls(
            torch.cat([scale * part.weight for part, scale in scaled], 1),
            torch.stack([scale * part.bias for part, scale in scaled]).sum(0),
            torch.cat([part.means for part in parts], 1),
            parts[0].counts,
            torch.cat([part.influence * torch.tensor([scale, 1, scale]).double() for part, scale in scaled]),
        )

    def left_out_by_block(
        self, features: Tensor, labels: Tensor, blocks: Sequence[slice], copies: Tensor | int = 1
    ) -> Tensor:
        """`left_out` for one that was `joined`."""
        logits = torch.zeros_like(self.bias)
        for number, (block, influence) in enumerate(zip(blocks, self.influence.view(-1, 3), strict=True)):
            bias = self.bias if number == 0 else torch.zeros_like(self.bias)
            part = Discriminant(self.weight[:, block], bias, self.means[:, block], self.counts, influence)
            logits = logits + part.left_out(features[:, block], labels, copies)
        return logits

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    def left_out(self, features: Tensor, labels: Tensor, copies: Tensor | int = 1) -> Tensor:
        """The logits of rows that it was fitted on, as if each had been left out.

        This is Sherman and Morrison's formula. A row's leverage would take the whole covariance, so it is
        estimated from the row's distance to its class's mean. A row may stand for `[rows, 1]` `copies` of
        itself, which are then left out together.
        """
        rows, odds, noise = self.influence
        residuals, own = features - self.means[labels], labels[:, None]
        counts = self.counts[own].clamp(min=copies + ENOUGH - 1)
        stretch, along = counts / (counts - copies), residuals @ self.weight.T
        gain = odds * (copies * stretch) * residuals.square().sum(1, keepdim=True)
        leverage = gain / (1 + gain) / (copies * stretch)
        toward = (along.gather(1, own) - along) / rows
        farther = copies * stretch * (leverage + toward).square() * (1 + gain)
        farther = farther.scatter(1, own, stretch * gain / copies - leverage)
        # A new row meets a class with all its rows, whose mean is steadier than the one left here.
        steadier = torch.zeros_like(along).scatter(1, own, copies * noise / (counts * (counts - copies)))
        return self.logits(features) - rows / 2 * farther + steadier


class Gaussians:
    """The classes' means, and their pooled scatter along its own axes."""

    def __init__(self, moments: Moments) -> None:
        counts, self.width = moments.counts, moments.sums.shape[1]
        rows, known = counts.sum().item(), int(counts.count_nonzero())
        self.centre = moments.sums.sum(0) / rows
        self.means = (moments.sums / counts.clamp(min=1)[:, None]).where(counts[:, None] > 0, self.centre)
        upper, between = self.means.new_zeros(self.width, self.width), moments.sums.T @ self.means
        upper[*torch.triu_indices(self.width, self.width)] = moments.products
        scatter, self.axes = torch.linalg.eigh(upper - between, UPLO="U")
        scatter = scatter.clamp(min=0)

        # A row's variants are worth more than one observation, by as much as they steady its mean.
        variants, squares = moments.spread.tolist()
        among_rows = max(squares - between.trace().item(), 1e-9)
        within_rows = max(scatter.sum().item() - among_rows, 0) / rows
        steadying = 1 + within_rows * (rows - known) / among_rows if rows > known else torch.inf
        worth = min(variants / rows, steadying)
        self.counts, self.scatter, self.freedom = worth * counts, worth * scatter, worth * rows - known

        # With one row a class, the only hint of the noise is how far the classes lie apart.
        apart = (self.means - self.centre).square().sum().item() / known
        noise = self.scatter.sum().item() / self.freedom if self.freedom else apart / 2
        self.noise = max(noise, apart / 1000, 1e-9)  # the expected squared distance from a class's mean

    def discriminant(self, strength: float, scale: float = 1) -> Discriminant:
        """The covariance is shrunk by `strength` imaginary rows that vary equally in all directions."""
        inverse = 1 / (self.scatter + strength * self.noise / self.width)
        rows, means = scale * (self.freedom + strength), self.means - self.centre
        weight = rows * (means @ self.axes * inverse) @ self.axes.T
        leverage = min((inverse * self.scatter).sum().item() / max(self.freedom, 1), 0.98)
        influence = means.new_tensor([rows, leverage / (1 - leverage) / self.noise, rows * leverage / 2])
        return Discriminant(
            weight, -(weight * (means / 2 + self.centre)).sum(1), self.means, self.counts, influence
        )
