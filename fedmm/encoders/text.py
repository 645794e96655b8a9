"""Texts as token ids, and as a frozen model's features."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Input
from fedmm.encoders.text_models import MAX_TOKENS, TextModel, TokenIds
from fedmm.encoders.windows import averaged, split_evenly
from fedmm.utils.batching import chunks
from fedmm.utils.devices import send
from fedmm.utils.processes import Processes


class Tokens(Input[str, TokenIds]):
    """Texts cut to what the model reads, less `reserved` positions for a prompt."""

    modality = "text"

    def __init__(self, reader: TextModel, device: torch.device, reserved: int = 0) -> None:
        self.source, self.prefix, self.device = reader.source, reader.prefix, device
        self.limit = min(MAX_TOKENS, reader.positions - reserved) if reader.positions else MAX_TOKENS
        if self.limit < 3:
            cause = f"a prompt of {reserved} tokens (method.length) leaves it no room for text"
            raise self.source.refusal(cause)
        self.cut: set[str] = set()

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load_tokenizer()

    def prepare(self, items: Iterable[str]) -> None:
        if texts := list(set(items)):
            ids = self.tokenizer(self._prefixed(texts), truncation=True, max_length=self.limit + 1)[
                "input_ids"
            ]
            self.cut.update(text for text, own in zip(texts, ids, strict=True) if len(own) > self.limit)

    def collate(self, items: Sequence[str]) -> TokenIds:
        tokens = self.tokenizer(
            self._prefixed(items),
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=self.limit,
            return_tensors="pt",
        )
        return TokenIds(
            send(tokens["input_ids"], self.device), send(tokens["attention_mask"].bool(), self.device)
        )

    def windows_of(self, text: str) -> list[list[int]]:
        """The ids of all of a text, in windows that each have the prefix and the special tokens."""
        found = self.tokenizer(self.prefix + text, return_special_tokens_mask=True, verbose=False)
        ids, is_special = found["input_ids"], found["special_tokens_mask"]
        if len(ids) <= self.limit:
            return [ids]
        prefix = self.tokenizer(self.prefix.rstrip(), add_special_tokens=False)["input_ids"]
        start, end = is_special.index(0) + len(prefix), len(ids) - is_special[::-1].index(0)
        room = max(self.limit - start - len(ids[end:]), 1)
        return [[*ids[:start], *window, *ids[end:]] for window in split_evenly(ids[start:end], room)]

    def padded(self, windows: Sequence[list[int]]) -> TokenIds:
        tokens = self.tokenizer.pad({"input_ids": [*windows]}, padding_side="right", return_tensors="pt")
        return TokenIds(
            send(tokens["input_ids"], self.device), send(tokens["attention_mask"].bool(), self.device)
        )

    def _prefixed(self, texts: Sequence[str]) -> list[str]:
        return [self.prefix + text for text in texts]

    def count_unreadable(self, texts: Sequence[str]) -> int:
        """How many of these are mostly tokens that the model does not know."""
        ids = self.tokenizer(list(texts), add_special_tokens=False, truncation=True, max_length=self.limit)
        return sum(2 * own.count(self.tokenizer.unk_token_id) > len(own) for own in ids["input_ids"])


class TextFeatures(FrozenEncoder[str]):
    """The summary, and with `states` every token's state."""

    modality = "text"
    batch_size = 64

    def __init__(self, reader: TextModel, cache_dir: Path | None, processes: Processes, states: bool) -> None:
        super().__init__(reader.source, cache_dir, processes)
        self.reader, self.states, self.width = reader, states, reader.width
        self.tokens = Tokens(reader, processes.device)

    def recipe(self) -> Mapping[str, object]:
        own = {} if self.reader.pool == "pooler" else {"pool": self.reader.pool, "limit": self.tokens.limit}
        prefix = {"prefix": self.reader.prefix} if self.reader.prefix else {}
        return {"encoder": "bert" if self.states else "text", "max_tokens": MAX_TOKENS, **own, **prefix}

    @cached_property
    def model(self) -> Any:
        return self.reader.load(self.processes.device)

    def prepare(self, items: Iterable[str]) -> None:
        texts = list(items)
        if not self.in_windows:
            self.tokens.prepare(texts)
        super().prepare(texts)

    def mean_bytes(self, items: Sequence[str]) -> float:
        _, mask = self.tokens.collate(items[:: len(items) // 1000 + 1] or [""])
        return 4 * (1 + self.states * mask.sum().item() / len(mask)) * self.width

    def encode(self, items: Sequence[str]) -> list[Tensor]:
        if self.in_windows:
            return self._encode_windows(items)
        (model, head), tokens = self.model, self.tokens.collate(items)
        pooled, states = self.reader.read(model, tokens)
        summaries = head(pooled)[:, None]
        if not self.states:
            return list(summaries)
        if states.shape[2] != self.width:
            return list(summaries.repeat(1, 2, 1))  # the summary stands in for tokens of another width
        return [
            torch.cat([own, text[kept]])
            for own, text, kept in zip(summaries, states, tokens.mask, strict=True)
        ]

    def _encode_windows(self, texts: Sequence[str]) -> list[Tensor]:
        (model, head), windows = self.model, [self.tokens.windows_of(text) for text in texts]
        batches = chunks([window for own in windows for window in own], self.batch_size)
        summaries = [head(self.reader.read(model, self.tokens.padded(batch))[0]) for batch in batches]
        return averaged(summaries, [*map(len, windows)])

    def count_at_limit(self) -> int:
        """How many of the prepared texts fill the limit, past which a text is cut."""
        if not self.states:
            return len(self.tokens.cut)
        return sum(len(self.cache[key]) > self.tokens.limit for key in self.needed)
