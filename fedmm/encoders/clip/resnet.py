"""CLIP's ResNet, as a frozen image tower."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils import fuse_conv_bn_eval


class FrozenResNet:
    """Its batch norms are folded into the convolutions, which run with the channels last."""

    def __init__(self, tower: Any) -> None:
        for parent in list(tower.modules()):
            for (name, layer), (next_name, following) in pairwise(list(parent.named_children())):
                if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
                    setattr(parent, name, fuse_conv_bn_eval(layer, following))
                    setattr(parent, next_name, nn.Identity())
        self.tower = tower.to(memory_format=torch.channels_last)

    def __call__(self, pixels: Tensor, patches: bool) -> Tensor:
        """The attention pool's answer to the map's mean, and to each of its cells if they are asked for."""
        tower, pool = self.tower, self.tower.attnpool
        stem = tower.stem(pixels.contiguous(memory_format=torch.channels_last))
        cells = tower.layer4(tower.layer3(tower.layer2(tower.layer1(stem)))).flatten(2).mT
        tokens = torch.cat([cells.mean(1, keepdim=True), cells], dim=1) + pool.positional_embedding
        asking = tokens if patches else tokens[:, :1]
        query, key, value = (
            each.unflatten(-1, (pool.num_heads, -1)).transpose(1, 2)
            for each in (pool.q_proj(asking), pool.k_proj(tokens), pool.v_proj(tokens))
        )
        return pool.c_proj(scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
