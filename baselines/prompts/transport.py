"""Entropic optimal transport between an image's patches and a class's prompts."""

from math import log

import torch
from torch import Tensor

from fedmm.utils.devices import is_accelerator


@torch.no_grad()
def transport_plan(
    cost: Tensor, epsilon: float, mass: float, iterations: int, tolerance: float, may_wait: bool = False
) -> Tensor:
    """Sinkhorn's plans for costs `[..., prompts, patches]`.

    Every prompt receives `mass / prompts`, and no patch gives more than `1 / patches`. Each problem stops by
    itself, so its plan does not depend on the others. Logarithms keep a small epsilon from underflowing.
    To learn that all have stopped is to wait for a GPU, so there it runs on to the end unless it `may_wait`.
    """
    prompts, patches = cost.shape[-2:]
    kernel = (-cost / epsilon).reshape(-1, prompts, patches)
    u, v = torch.zeros_like(kernel[:, :1]), torch.zeros_like(kernel[:, :, :1])
    is_open = torch.ones_like(kernel[:, :1, :1], dtype=torch.bool)
    may_stop = (may_wait or not is_accelerator(cost.device)) and not torch.compiler.is_exporting()
    for _ in range(1 if prompts == mass == 1 else iterations):  # one prompt that takes all has no choice
        given = -log(patches) - (kernel + v).logsumexp(1, keepdim=True)
        u = (given.clamp(max=0) if mass < 1 else given).where(is_open, u)
        before, v = v, log(mass / prompts) - (kernel + u).logsumexp(2, keepdim=True)
        is_open = is_open & ((v - before).abs().amax(1, keepdim=True) >= tolerance)
        if may_stop and not is_open.any():
            break
    return (kernel + u + v).exp().view(cost.shape)
