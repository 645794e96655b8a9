"""Secure aggregation as a stage: an update becomes one masked vector, and only their total is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import torch

from fedmm.federation.aggregators.base import Aggregator, weighed
from fedmm.federation.messages import Update
from fedmm.federation.privacy.masks import Masks, uncover
from fedmm.federation.round_sum import MASKED, RoundSum
from fedmm.federation.stages import UpdateStage
from fedmm.method import NOISE_VARIANCE, BaseMethod, RoundContext, Shapes, Tensors
from fedmm.method.tensors import prefixed, under

FIGURES = ("rows", "diverged", "loss", "rows with a loss")


@dataclass(frozen=True)
class Masking(UpdateStage):
    """It comes last on a site, after any noise. A server's has no `masks`.

    Attributes:
        method: Whose `sum_shapes` fix the vector's layout.
        aggregator: Whose weights a site applies, since the server cannot.
        has_noise_variance: Whether the sums state their noise, as under row privacy.
        masks: The site's.
        public_keys: Of the sites that take part in this round.
    """

    method: BaseMethod
    aggregator: Aggregator
    has_noise_variance: bool
    masks: Masks | None = None
    public_keys: Sequence[str] = ()

    def layout(self, broadcast: Tensors, context: RoundContext) -> Shapes:
        """The vector's parts, in order."""
        sums = self.method.sum_shapes(broadcast, context)
        parts = {
            **prefixed("weighted/", {name: tuple(value.shape) for name, value in broadcast.items()}),
            **prefixed("weight/", dict.fromkeys(broadcast, ())),
            **prefixed("sums/", sums | ({NOISE_VARIANCE: ()} if self.has_noise_variance else {})),
            **dict.fromkeys(FIGURES, ()),
        }
        return dict(sorted(parts.items()))

    def length(self, broadcast: Tensors, context: RoundContext) -> int:
        """Of a masked message."""
        return sum(map(prod, self.layout(broadcast, context).values())) + 1

    def on_client(self, update: Update, broadcast: Tensors, context: RoundContext) -> Update:
        assert self.masks
        layout, parts = self.layout(broadcast, context), self._parts(weighed(update, self.aggregator))
        assert parts.keys() <= layout.keys(), "a site sends only what its method declares"
        vector = torch.cat(
            [parts.get(name, torch.zeros(shape)).cpu().double().flatten() for name, shape in layout.items()]
        )
        covered = self.masks.cover(vector, f"update {context.round} {context.exchange}", self.public_keys)
        return Update(update.client, 1, {}, sums={MASKED: covered})

    def _parts(self, update: Update) -> Tensors:
        if update.diverged:
            return {"diverged": torch.ones(())}
        figures = {"rows": float(update.rows)}
        if update.losses:  # which terms a site has would tell of its rows, so only their sum travels
            figures |= {"loss": update.rows * sum(update.losses.values()), "rows with a loss": update.rows}
        parts = prefixed("sums/", update.sums)
        for name, value in update.tensors.items():
            weight = figures[f"weight/{name}"] = update.weight * update.shares.get(name, 1)
            parts[f"weighted/{name}"] = weight * value.cpu().double()
        return parts | {name: torch.tensor(value, dtype=torch.float64) for name, value in figures.items()}

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        """Sums that came without masks, with all their own noise, are added to those that it opens."""
        if MASKED not in total.sums:
            return total
        layout = self.layout(broadcast, context)
        pieces = uncover(total.sums[MASKED]).split([prod(shape) for shape in layout.values()])
        parts = {name: piece.view(shape) for (name, shape), piece in zip(layout.items(), pieces, strict=True)}
        mean = dict(total.mean)
        for name, weight in under("weight/", parts).items():
            if weight > 0:
                mean[name] = (parts[f"weighted/{name}"] / weight).to(broadcast[name])
        sums = {name: value + total.sums.get(name, 0) for name, value in under("sums/", parts).items()}
        counted = parts["rows with a loss"].item()
        return replace(
            total,
            mean=mean,
            sums=sums,
            losses={"total": parts["loss"].item() / counted} if counted else {},
            masked_rows=round(parts["rows"].item()),
            masked_diverged=round(parts["diverged"].item()),
        )
