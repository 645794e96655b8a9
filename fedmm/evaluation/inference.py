"""Running a trained model on rows whose labels it never sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite

import torch
from torch import Tensor

from fedmm.data.rows import Row
from fedmm.encoders.feed import Feed
from fedmm.encoders.inputs import Batch
from fedmm.method import BaseMethod, RoundContext, Tensors
from fedmm.method.tensors import write_to
from fedmm.utils.devices import Precision, autocast
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import torch_seeded

BATCH_SIZE = 64


@dataclass(frozen=True)
class Inference:
    method: BaseMethod
    feed: Feed
    precision: Precision

    def load(self, tensors: Tensors, context: RoundContext | None = None) -> None:
        """A finished run is in no round."""
        write_to(self.method, tensors)
        self.method.eval()
        if context:
            self.method.enter_round(context)

    def logits(self, rows: Sequence[Row]) -> Tensor:
        return self.run(self.method, self.feed.fixed_batch(rows))

    def representation(self, rows: Sequence[Row]) -> Tensor:
        return self.run(self.method.representation, self.feed.fixed_batch(rows))

    def run(self, function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        with (
            torch.no_grad(),
            torch_seeded(self.feed.seed, "inference"),
            autocast(self.precision, self.feed.device),
        ):
            output = function(batch).detach().float()  # a view of a parameter keeps its gradient
        if not (isfinite(output.sum()) or output.isfinite().all()):  # the sum is quicker, but may overflow
            raise UserError(
                "The model has diverged: its output is not finite. Lower optim.lr, in a new output."
            )
        return output
