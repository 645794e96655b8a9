"""One way to run the pre-norm layers of pretrained transformers, with room for prompts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

Transform = Callable[[Tensor], Tensor]
Prefix = tuple[Tensor, Tensor]  # keys and values, already projected: each [B, P, D]


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """On a CPU, the fused kernel's gradient in bf16 is several times slower than these plain products'.

    They also round the scores. Under a random context, the text features of OpenAI's ResNet-50 CLIP then
    differ from fp32's by 3.3%, against 1.7% with the fused kernel.
    """
    is_trained = query.requires_grad or key.requires_grad
    if dropout or not (is_trained and query.is_cpu and query.dtype == torch.bfloat16):
        return scaled_dot_product_attention(query, key, value, mask, dropout)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if mask is not None:
        scores = scores + torch.where(mask, 0, -torch.inf).to(scores)
    return scores.softmax(-1) @ value


@dataclass(frozen=True)
class Layer:
    """A view of a library's layer. It holds no weights of its own."""

    attention_norm: Transform
    query: Transform
    key: Transform
    value: Transform
    out: Transform
    mlp_norm: Transform
    mlp: Transform
    heads: int
    attention_dropout: float = 0.0

    def __call__(
        self,
        tokens: Tensor,
        mask: Tensor | None = None,
        prefix: Prefix | None = None,
        pick: Transform = lambda states: states,
        share: Transform = lambda states: states,
    ) -> Tensor:
        """The next states at the positions that `pick` keeps. `mask` is true where a query may see a key.

        `share` may lend the keys and values of one sequence to others.
        """
        normed = self.attention_norm(tokens)
        keys, values = share(self.key(normed)), share(self.value(normed))
        if prefix:
            keys, values = (
                torch.cat([more.to(own), own], 1) for more, own in zip(prefix, (keys, values), strict=True)
            )
        query, key, value = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(pick(normed)), keys, values)
        )
        mixed = attend(query, key, value, mask, self.attention_dropout)
        tokens = pick(tokens) + self.out(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens))


def vit_layer(layer: Any) -> Layer:
    attention = layer.attention
    return Layer(
        layer.layernorm_before,
        attention.q_proj,
        attention.k_proj,
        attention.v_proj,
        lambda mixed: layer.dropout(attention.o_proj(mixed)),
        layer.layernorm_after,
        lambda normed: layer.dropout(layer.mlp(normed)),
        attention.num_attention_heads,
        attention.attention_dropout * layer.training,
    )


def vilt_layer(layer: Any) -> Layer:
    attention = layer.attention.attention
    return Layer(
        layer.layernorm_before,
        attention.query,
        attention.key,
        attention.value,
        lambda mixed: layer.attention.output(mixed, None),
        layer.layernorm_after,
        lambda normed: layer.output.dropout(layer.output.dense(layer.intermediate(normed))),
        attention.num_attention_heads,
        attention.dropout.p * layer.training,
    )
