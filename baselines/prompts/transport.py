"""Entropic optimal transport between an image's patches and a class's prompts."""

from math import log

import torch
from torch import Tensor


@torch.no_grad()
def transport_plan(cost: Tensor, epsilon: float, mass: float, iterations: int, tolerance: float) -> Tensor:
    """Sinkhorn's plans for costs `[..., prompts, patches]`.

    Every prompt receives `mass / prompts`, and no patch gives more than `1 / patches`. Each problem stops by
    itself, so its plan does not depend on the others. Logarithms keep a small epsilon from underflowing.
    """
    prompts, patches = cost.shape[-2:]
    kernel = (-cost / epsilon).reshape(-1, prompts, patches)
    u, v = torch.zeros_like(kernel[:, :1]), torch.zeros_like(kernel[:, :, :1])
    active = torch.arange(len(kernel), device=cost.device)
    for _ in range(iterations):
        own, before = kernel[active], v[active]
        given = -log(patches) - (own + before).logsumexp(1, keepdim=True)
        u[active] = given = given.clamp(max=0) if mass < 1 else given
        v[active] = after = log(mass / prompts) - (own + given).logsumexp(2, keepdim=True)
        active = active[(after - before).abs().amax((1, 2)) >= tolerance]
        if not len(active):
            break
    return (kernel + u + v).exp().view(cost.shape)
