"""The one primitive of all prompt methods: from learned contexts to the features of every class."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from fedmm.encoders.clip.backbone import TextTower
from fedmm.encoders.clip.gradients import Recomputed, Recording
from fedmm.encoders.clip.packing import lay_out
from fedmm.utils.devices import is_accelerator, memory_budget
from fedmm.utils.errors import UserError
from fedmm.utils.vectorising import for_all_clients

Position = Literal["end", "middle", "front"]  # of the class name

# What backpropagation keeps of a token in one layer, in bytes for each unit of the tower's width.
KEPT_BYTES = 64
CPU_BUDGET = 2**30


def around_names(tower: TextTower, names: Sequence[str], length: int, position: Position) -> "Texts":
    """For each class: `length` learned tokens, its name among them, and a full stop."""
    slots = [~slot for slot in range(length)]
    before = {"end": length, "middle": length // 2, "front": 0}[position]
    texts = []
    for name in names:
        words, named = tower.tokenize(f"{name}."), len(tower.tokenize(name))
        texts.append(slots[:before] + words[:named] + slots[before:] + words[named:])
    return Texts(tower, texts, names, length)


def from_template(tower: TextTower, names: Sequence[str], template: str) -> "Texts":
    return Texts(tower, [tower.tokenize(template.replace("{}", name)) for name in names], names, 0)


class Texts:
    """One text for each class, laid out once and encoded under any number of contexts."""

    def __init__(
        self, tower: TextTower, texts: Sequence[list[int]], names: Sequence[str], length: int
    ) -> None:
        whole = [[*tower.start, *text, tower.end] for text in texts]
        for name, text in zip(names, whole, strict=True):
            if len(text) > len(tower.positions):
                raise UserError(
                    f"The prompt for the class '{name}' has {len(text)} tokens, and the model reads "
                    f"{len(tower.positions)}. Shorten the name or the template, or lower method.length."
                )
        rows, device = lay_out(whole, tower), tower.embeddings.device
        self.tower, self.shared = tower, rows.shared
        self.symbols, self.positions, self.reads, self.order = (
            each.to(device) for each in (rows.symbols, rows.positions, rows.reads, rows.order)
        )
        self.mask = None if rows.mask is None else rows.mask.to(device)
        # A product with this puts a context in its slots. Unlike indexing, its gradient is deterministic.
        self.slots = (~self.symbols[..., None] == torch.arange(length, device=device)).float()

        row_bytes = KEPT_BYTES * tower.width * len(tower.layers) * self.symbols[0].numel()
        self.rows_per_chunk = max(1, memory_budget(device, CPU_BUDGET) // row_bytes)
        self._last: tuple[Tensor, Tensor] | None = None
        self._opening: Recording | None = None
        self._is_opening = False

    @property
    def contexts_per_chunk(self) -> int:
        return self.rows_per_chunk // len(self.symbols)

    def share_first_step(self) -> None:
        """Clients start from the same contexts, so their first steps can share one forward pass."""
        self._is_opening = not is_accelerator(self.symbols.device)  # comparing them would wait for a GPU

    def plain(self) -> Tensor:
        """`[classes, joint width]`, for texts with no learned token."""
        return self._encode(self.tower.embeddings.new_zeros(1, 1, 0, self.tower.width))[0]

    def __call__(self, contexts: Tensor) -> Tensor:
        """From `[G, depth, length, width]` to `[G, classes, joint width]`, not normalised.

        Before each of the first `depth` layers, the learned tokens' states are replaced by that layer's.
        """
        if torch.is_grad_enabled():
            return for_all_clients(self._differentiable, contexts)
        if self._last is None or not torch.equal(self._last[0], contexts):  # scoring asks batch after batch
            self._last = (contexts.clone(), self._encode(contexts))
        return self._last[1]

    def _differentiable(self, contexts: Tensor) -> Tensor:
        is_opening, self._is_opening = self._is_opening, False
        if not is_opening or len(contexts) > self.contexts_per_chunk:
            return self._encode(contexts)
        if self._opening is None or not torch.equal(self._opening.given, contexts):
            self._opening = None  # its activations make room for the next
            self._opening = Recording(self._encode, contexts)
        return self._opening.replay(contexts)

    def _encode(self, contexts: Tensor) -> Tensor:
        rows = torch.arange(len(contexts) * len(self.symbols), device=contexts.device)
        *earlier, last = rows.split(self.rows_per_chunk)
        # Only one chunk's activations are ever held: the others are computed again for their gradient.
        features = torch.cat(
            [
                *(Recomputed.apply(partial(self._chunk, numbers=numbers), contexts) for numbers in earlier),
                self._chunk(contexts, last),
            ]
        )
        return features.view(len(contexts), -1, features.shape[-1])[:, self.order]

    def _chunk(self, contexts: Tensor, numbers: Tensor) -> Tensor:
        """The features read in some rows. Rows are numbered context by context."""
        tower = self.tower
        row, contexts = numbers % len(self.symbols), contexts.index_select(0, numbers // len(self.symbols))
        is_word, slots = self.symbols[row, ..., None] >= 0, self.slots[row].flatten(1, 2)
        # From here on, each block is a sequence of the batch.
        reads = self.reads[row].flatten(0, 1)[..., None]
        mask = None if self.mask is None else self.mask[row].flatten(0, 1)[:, None]

        def with_context(tokens: Tensor, depth: int) -> Tensor:
            return tokens.where(is_word.flatten(0, 1), (slots @ contexts[:, depth]).view_as(tokens))

        tokens = with_context(tower.embeddings[self.symbols[row].flatten(0, 1).clamp(min=0)], 0)
        tokens = tokens + tower.positions[self.positions[row].flatten(0, 1)]
        for number, layer in enumerate(tower.layers):
            if 0 < number < contexts.shape[1]:
                tokens = with_context(tokens, number)
            if number < len(tower.layers) - 1:
                tokens = layer(tokens, mask, share=self._after_beginning)
            else:
                mask = None if mask is None else mask.take_along_dim(reads[:, None], 2)
                pick = partial(torch.take_along_dim, indices=reads, dim=1)
                tokens = layer(tokens, mask, pick=pick, share=self._after_beginning)
        return tower.project(tokens).float()

    def _after_beginning(self, states: Tensor) -> Tensor:
        """Each block's keys or values, after those of its row's beginning."""
        if not self.shared:
            return states
        blocks = states.unflatten(0, (-1, self.symbols.shape[1]))
        beginning = blocks[:, :1, : self.shared].expand(-1, blocks.shape[1], -1, -1)
        return torch.cat([beginning, blocks], dim=2).flatten(0, 1)
