"""Texts as token ids, and as a BERT's frozen features."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Input
from fedmm.encoders.pretrained import Pretrained
from fedmm.utils.devices import send

MAX_TOKENS = 196  # FedMVP's


class TokenIds(NamedTuple):
    ids: Tensor  # [B, L]
    mask: Tensor  # [B, L], false on padding


class Tokens(Input[str, TokenIds]):
    """Texts cut to what the model reads, less `reserved` positions for a prompt."""

    modality = "text"

    def __init__(self, source: Pretrained, device: torch.device, reserved: int = 0) -> None:
        config = source.config
        if not hasattr(config, "vocab_size") or not hasattr(config, "max_position_embeddings"):
            raise source.refusal(f"it is a {config.model_type} model, not a BERT")
        self.source, self.device = source, device
        self.limit = min(MAX_TOKENS, config.max_position_embeddings - reserved)
        if self.limit < 3:
            raise source.refusal(f"a prompt of {reserved} tokens (method.length) leaves it no room for text")
        self.cut: set[str] = set()

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load_tokenizer()

    def prepare(self, items: Iterable[str]) -> None:
        if texts := list(set(items)):
            ids = self.tokenizer(texts, truncation=True, max_length=self.limit + 1)["input_ids"]
            self.cut.update(text for text, own in zip(texts, ids, strict=True) if len(own) > self.limit)

    def collate(self, items: Sequence[str]) -> TokenIds:
        tokens = self.tokenizer(
            list(items),
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=self.limit,
            return_tensors="pt",
        )
        return TokenIds(
            send(tokens["input_ids"], self.device), send(tokens["attention_mask"].bool(), self.device)
        )


def load_bert(source: Pretrained, device: torch.device) -> Any:
    """Frozen, and with no pooler unless the checkpoint has one."""
    from transformers import AutoModel

    model, absent = source.load_frozen(AutoModel, device, optional=["pooler"])
    if absent:
        model.pooler = None
    return model


class TextFeatures(FrozenEncoder[str]):
    """The pooled output (the first token's state, if there is no pooler) and every token's state."""

    modality = "text"
    batch_size = 64

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "bert", "max_tokens": MAX_TOKENS}

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.source, self.processes.device)

    @cached_property
    def model(self) -> Any:
        return load_bert(self.source, self.processes.device)

    def prepare(self, items: Iterable[str]) -> None:
        texts = list(items)
        self.tokens.prepare(texts)
        super().prepare(texts)

    def mean_bytes(self, items: Sequence[str]) -> float:
        _, mask = self.tokens.collate(items[:: len(items) // 1000 + 1] or [""])
        return 4 * (1 + mask.sum().item() / len(mask)) * self.config.hidden_size

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        ids, mask = self.tokens.collate(items)
        output = self.model(input_ids=ids, attention_mask=mask.long())
        states = output.last_hidden_state
        pooled = output.get("pooler_output", states[:, 0])
        return [
            torch.cat([summary[None], text[kept]])
            for summary, text, kept in zip(pooled, states, mask, strict=True)
        ]

    def count_at_limit(self) -> int:
        """How many of the prepared texts fill the limit, past which a text is cut."""
        return sum(len(self.cache[key]) > self.tokens.limit for key in self.needed)
