"""The Gaussian mechanism as update stages. Whatever they do not cover, they take out of the update."""

from dataclasses import dataclass, replace
from math import sqrt

import torch
from torch import Tensor

from fedmm.federation.messages import Update
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.round_sum import RoundSum
from fedmm.federation.stages import UpdateStage
from fedmm.method import NOISE_VARIANCE, PREVIEW, RoundContext, Tensors
from fedmm.method.tensors import prefixed, under
from fedmm.utils.errors import UserError


@dataclass(frozen=True)
class _Mechanism(UpdateStage):
    guarantee: Guarantee
    noise: Noise

    def _noised(self, tensors: Tensors, deviation: float, context: RoundContext) -> Tensors:
        purpose = context.round, context.exchange, context.client
        return {
            name: self.noise.added_to(value, deviation, *purpose, name) for name, value in tensors.items()
        }


@dataclass(frozen=True)
class RowPrivacy(_Mechanism):
    """For a method that `bounds_rows`: one row or group more or less moves all its sums by at most 1.

    The method may first spend `preview_share` of the budget on sums that it then steers by. Those get the
    client's full noise even under masks, since what it makes of them is particular to the client.
    """

    preview_share: float = 0

    def preview(self, sums: Tensors, context: RoundContext) -> Tensors:
        deviation = self.guarantee.multiplier / sqrt(self.preview_share)
        return under(PREVIEW, self._noised(prefixed(PREVIEW, sums), deviation, context)) | _stated(deviation)

    def on_client(self, update: Update, broadcast: Tensors, context: RoundContext) -> Update:
        sums = update.sums
        if self.guarantee.settings.is_local:
            sums = self._with_noise(sums, self.guarantee.own_part, context)
        return Update(update.client, 1, {}, sums=sums)

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        if self.guarantee.settings.is_local:
            return total
        return replace(total, sums=self._with_noise(total.sums, 1, context))

    def _with_noise(self, sums: Tensors, part: float, context: RoundContext) -> Tensors:
        deviation = part * self.guarantee.multiplier / sqrt(1 - self.preview_share)
        exact = {name: value for name, value in sums.items() if not self._is_from_preview(name)}
        return sums | self._noised(exact, deviation, context) | _stated(deviation)

    def _is_from_preview(self, name: str) -> bool:
        return self.preview_share > 0 and name.startswith(PREVIEW)


def _stated(deviation: float) -> Tensors:
    return {NOISE_VARIANCE: torch.tensor(deviation**2, dtype=torch.float64)}


class ClientPrivacy(_Mechanism):
    """DP-FedAvg (McMahan et al., ICLR 2018): updates are clipped, and all weigh the same."""

    def on_client(self, update: Update, broadcast: Tensors, context: RoundContext) -> Update:
        if update.sums:
            raise UserError(
                "The method sends sums besides its parameters, which privacy.unit=client does not cover."
            )
        sent = {} if update.diverged else update.tensors  # even to say that it diverged would tell something
        steps = {
            name: sent.get(name, old).cpu().double() - old.cpu().double() for name, old in broadcast.items()
        }
        length = torch.tensor([step.norm() for step in steps.values()]).norm()
        steps = {name: step * shrinkage(length, self.guarantee.settings.clip) for name, step in steps.items()}
        if self.guarantee.settings.is_local:
            steps = self._noised(steps, self.guarantee.own_part * self._deviation, context)
        return Update(
            update.client, 1, {name: (old.cpu() + steps[name]).to(old) for name, old in broadcast.items()}
        )

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        if self.guarantee.settings.is_local or not total.logs:
            return total
        mean = self._noised(total.mean, self._deviation / len(total.logs), context)
        return replace(total, mean={name: value.to(broadcast[name]) for name, value in mean.items()})

    @property
    def _deviation(self) -> float:
        return self.guarantee.multiplier * self.guarantee.settings.clip


def shrinkage(length: Tensor, most: float) -> Tensor:
    return (most / length).clamp(max=1)
