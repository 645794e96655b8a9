"""Transformer pieces for joint encoders that are trained from scratch."""

import torch
from torch import Tensor, nn

from fedmm.encoders.layers import attend
from fedmm.utils.products import QuickLinear


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """The position code of Vaswani et al. (2017), `[length, width]`."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def masked_mean(tokens: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row's unmasked tokens, or zeros if it has none."""
    with torch.autocast(tokens.device.type, enabled=False):
        sums = (mask[:, None].to(tokens.dtype) @ tokens)[:, 0]
    return sums / mask.sum(1, keepdim=True).clamp(min=1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query = QuickLinear(width, width)
        # A key bias cancels in the softmax. Its gradient is rounding noise, which Adam would follow.
        self.key = QuickLinear(width, width, bias=False)
        self.value = QuickLinear(width, width)
        self.out = QuickLinear(width, width)

    def forward(self, tokens: Tensor, context: Tensor, mask: Tensor) -> Tensor:
        """Attend to the context where `mask` is true. A row whose context is all masked gets zeros."""
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(tokens), self.key(context), self.value(context))
        )
        empty = ~mask.any(1, keepdim=True)
        mixed = attend(query, key, value, (mask | empty)[:, None, None], self.dropout * self.training)
        return self.out(mixed.transpose(1, 2).flatten(2)).masked_fill(empty[..., None], 0)


def feed_forward(width: int) -> nn.Sequential:
    widen, narrow = QuickLinear(width, 4 * width), QuickLinear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), widen, nn.ReLU(inplace=True), narrow)


class Block(nn.Module):
    """Pre-norm attention, then a ReLU feed-forward layer, each with a residual."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.feed_forward = feed_forward(width)

    def forward(self, tokens: Tensor, context: Tensor, mask: Tensor) -> Tensor:
        tokens = self._attended(tokens, context, mask)
        return tokens + self.feed_forward(tokens)

    def pooled(self, tokens: Tensor, context: Tensor, mask: Tensor, own_mask: Tensor) -> Tensor:
        """The `masked_mean` of `forward`. The last layer is linear, so it need only see the mean."""
        tokens = self._attended(tokens, context, mask)
        hidden = masked_mean(self.feed_forward[:-1](tokens), own_mask)
        return (masked_mean(tokens, own_mask) + self.feed_forward[-1](hidden)) * own_mask.any(1, keepdim=True)

    def _attended(self, tokens: Tensor, context: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(tokens)
        return tokens + self.attention(normed, normed if context is tokens else self.norm(context), mask)
