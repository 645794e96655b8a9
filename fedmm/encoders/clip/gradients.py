"""Two ways to get a gradient through the text tower without a graph of one's own."""

from typing import Any

import torch
from torch import Tensor

from fedmm.encoders.layers import Transform


class Recomputed(torch.autograd.Function):
    """Checkpointing that builds no graph until the gradient is wanted.

    torch's own builds one for every chunk, whose small nodes keep the freed activations' memory from being
    used again; and its reentrant form does not allow ProGrad's two gradients.
    """

    @staticmethod
    def forward(context: Any, function: Transform, given: Tensor) -> Tensor:
        device = given.device.type
        context.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        context.function = function
        context.save_for_backward(given)
        return function(given)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor]:
        given = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad(), torch.autocast(*context.autocast):
            output = context.function(given)
        return None, torch.autograd.grad(output, given, upstream)[0]


class Recording:
    """One forward pass, whose graph serves everyone who has the same input."""

    def __init__(self, function: Transform, given: Tensor) -> None:
        self.given = given.detach().clone().requires_grad_()
        self.output = function(self.given)

    def replay(self, given: Tensor) -> Tensor:
        return _Replayed.apply(self, given)


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recording: Recording, given: Tensor) -> Tensor:
        context.recording = recording
        return recording.output.clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor]:
        recording = context.recording
        return None, torch.autograd.grad(recording.output, recording.given, upstream, retain_graph=True)[0]
