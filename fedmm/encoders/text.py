"""Texts as a BERT's frozen features."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedmm.encoders.frozen import FrozenEncoder

MAX_TOKENS = 196  # FedMVP's


class TextFeatures(FrozenEncoder[str]):
    """The pooled output (the first token's state, if there is no pooler) and every token's state."""

    modality = "text"
    batch_size = 64

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "bert", "max_tokens": MAX_TOKENS}

    @property
    def limit(self) -> int:
        if not hasattr(self.config, "vocab_size") or not hasattr(self.config, "max_position_embeddings"):
            raise self.source.refusal(f"it is a {self.config.model_type} model, not a BERT")
        return min(MAX_TOKENS, self.config.max_position_embeddings)

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load_tokenizer()

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModel

        model, absent = self.source.load_frozen(AutoModel, self.processes.device, optional=["pooler"])
        if "pooler" in absent:
            model.pooler = None
        return model

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        tokens = self.tokenizer(
            list(items), padding=True, truncation=True, max_length=self.limit, return_tensors="pt"
        ).to(self.processes.device)
        output = self.model(**tokens)
        states = output.last_hidden_state
        pooled = output.get("pooler_output", states[:, 0])
        return [
            torch.cat([summary[None], text[kept.bool()]])
            for summary, text, kept in zip(pooled, states, tokens["attention_mask"], strict=True)
        ]

    def count_at_limit(self) -> int:
        """How many of the prepared texts fill the limit, past which a text is cut."""
        return sum(len(self.cache[key]) > self.limit for key in self.needed)
