"""FedProx (Li et al., MLSys 2020): FedAvg, with clients pulled back towards the broadcast model."""

from pydantic import Field

from fedmm.federation.aggregators.base import FedAvg
from fedmm.federation.penalties import Proximal


class FedProx(FedAvg):
    class Options(FedAvg.Options):
        mu: float = Field(0.01, ge=0, description="Clients add mu/2 times their squared distance.")

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.client_penalty = Proximal(options.mu)
