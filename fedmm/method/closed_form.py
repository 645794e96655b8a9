"""A method that is fitted in one round, from sums that add up across clients."""

from abc import abstractmethod

from fedmm.method.base import BaseMethod
from fedmm.method.work import RoundContext, Shapes, Tensors

NOISE_VARIANCE = "noise_variance"  # among the sums under row privacy: that of each of their values
PREVIEW = "preview/"  # begins the name of a sum that is made from `LocalWork.preview`'s answer alone


class ClosedFormMethod(BaseMethod):
    """`client_update` sums over a client's rows, and `server_update` solves for the model."""

    takes_steps = False
    needs_all_modalities = False

    def plan_rounds(self, wanted: int) -> int:
        return 1

    @abstractmethod
    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes: ...

    @abstractmethod
    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors: ...
