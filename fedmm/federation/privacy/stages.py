"""The Gaussian mechanism as update stages. Whatever they do not cover, they take out of the update."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedmm.federation.messages import Update
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.round_sum import RoundSum
from fedmm.federation.stages import UpdateStage
from fedmm.method import NOISE_VARIANCE, RoundContext, Tensors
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


class RowPrivacy(_Mechanism):
    """For a method that `bounds_rows`: one row more or less moves all its sums by at most 1."""

    def on_client(self, update: Update, broadcast: Tensors, context: RoundContext) -> Update:
        sums = self._with_noise(update.sums, context) if self.guarantee.settings.is_local else update.sums
        return Update(update.client, 1, {}, sums=sums)

    def on_server(self, total: RoundSum, broadcast: Tensors, context: RoundContext) -> RoundSum:
        return (
            total
            if self.guarantee.settings.is_local
            else replace(total, sums=self._with_noise(total.sums, context))
        )

    def _with_noise(self, sums: Tensors, context: RoundContext) -> Tensors:
        deviation = self.guarantee.multiplier
        return self._noised(sums, deviation, context) | {NOISE_VARIANCE: torch.tensor(deviation**2).double()}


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
            steps = self._noised(steps, self._deviation, context)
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
