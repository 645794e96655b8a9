"""Reading any transformers text model: how long a text may be, and how its states become one summary."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedmm.encoders.pretrained import Pooling, Pretrained
from fedmm.encoders.sentence_config import SentenceConfig
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.products import with_quick_products

MAX_TOKENS = 196  # FedMVP's


class TokenIds(NamedTuple):
    ids: Tensor  # [B, L]
    mask: Tensor  # [B, L], false on padding, which comes last


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)


# By sentence-transformers' names.
POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "mean": _mean,
    "weightedmean": lambda states, mask: _mean(states, mask.cumsum(1) * mask),
    "max": lambda states, mask: states.masked_fill(~mask[..., None], -torch.inf).amax(1),
    "lasttoken": lambda states, mask: states.take_along_dim(mask.sum(1).view(-1, 1, 1) - 1, 1)[:, 0],
}


class TextModel:
    def __init__(self, source: Pretrained, pooling: Pooling, prefix: str | None = None) -> None:
        """With no `prefix`, a sentence encoder that pools in its own way gets its own."""
        self.source, config = source, source.config
        if not hasattr(config, "vocab_size") or not hasattr(config, "hidden_size"):
            raise source.refusal(f"it is a {config.model_type} model, not a text model")
        self.pool, self.sentence = "pooler", None
        if pooling == "own" or self._is_causal or config.is_encoder_decoder:
            self.sentence = SentenceConfig.of(source)
            self.pool = self.sentence.pool if self.sentence else "lasttoken" if self._is_causal else "mean"
        else:
            with suppress(UserError):  # mere advice must not need the hub
                if source.has("modules.json"):
                    advice = "Set encoders.pooling=own to use its own pooling."
                    say(f"{source.name} is a sentence encoder. {advice}")
        if self.pool not in (*POOLS, "pooler"):
            raise source.refusal(f"it pools by {self.pool}, and fedmm knows {', '.join(POOLS)}")
        self.prefix = prefix if prefix is not None else self.sentence.prefix if self.sentence else ""
        self.width: int = (self.sentence and self.sentence.width) or config.hidden_size

    @property
    def _is_causal(self) -> bool:
        """Then the first token's state is the same for every text."""
        from transformers.models.auto import modeling_auto as auto

        config, kind = self.source.config, self.source.config.model_type
        if config.is_encoder_decoder or kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return getattr(config, "is_decoder", False)
        return kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    @cached_property
    def positions(self) -> int | None:
        """The most tokens that it reads, if that could be fewer than it is given."""
        positions = getattr(self.source.config, "max_position_embeddings", -1)
        if 0 < positions < 2 * MAX_TOKENS:  # RoBERTa and its kin count theirs from after the padding's
            table = getattr(getattr(self._shapes(), "embeddings", None), "position_embeddings", None)
            positions -= 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1
        limits = (positions, (self.sentence and self.sentence.length) or -1)
        return min((limit for limit in limits if limit > 0), default=None)

    def _shapes(self) -> Any:
        from transformers import AutoModel

        with self.source.trying("transformers cannot build it"), torch.device("meta"):
            return AutoModel.from_config(self.source.config)

    def load(self, device: torch.device) -> tuple[Any, nn.Module]:
        """The model, with no pooler unless that is read and has weights; and what follows its pooling."""
        from transformers import AutoModel

        model, absent = self.source.load_frozen(AutoModel, device, optional=["pooler", "decoder"])
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        if "pooler" in absent or self.pool != "pooler":
            model.pooler = None
        return with_quick_products(model), (self.sentence.head() if self.sentence else nn.Identity()).to(
            device
        )

    def read(self, model: Any, tokens: TokenIds) -> tuple[Tensor, Tensor]:
        """The pooled vector, and every token's state."""
        states = model(input_ids=tokens.ids, attention_mask=tokens.mask.long()).last_hidden_state
        states = states[:, -tokens.ids.shape[1] :]  # peft's prompts stand before the text
        if self.pool != "pooler":
            return POOLS[self.pool](states, tokens.mask), states
        pooler = getattr(model, "pooler", None)
        if isinstance(pooler, nn.Linear):  # ALBERT's
            return pooler(states[:, 0]).tanh(), states
        return pooler(states) if pooler else states[:, 0], states
