"""The rows' own texts, as a CLIP's token ids."""

from collections.abc import Iterable, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from fedmm.encoders.clip.backbone import TextTower
from fedmm.encoders.inputs import Input
from fedmm.encoders.text_models import TokenIds
from fedmm.utils.devices import send


class ClipTokens(Input[str, TokenIds]):
    modality = "text"

    def __init__(self, tower: TextTower, device: torch.device) -> None:
        self.tower, self.device = tower, device
        self.room = len(tower.positions) - len(tower.start) - 1  # the end token is never cut
        self.cut: set[str] = set()

    def prepare(self, items: Iterable[str]) -> None:
        self.cut.update(text for text in set(items) if len(self.tower.tokenize(text)) > self.room)

    def collate(self, items: Sequence[str]) -> TokenIds:
        tower = self.tower
        rows = [torch.tensor([*tower.start, *tower.tokenize(text)[: self.room], tower.end]) for text in items]
        ids = pad_sequence(rows, batch_first=True, padding_value=tower.pad)
        mask = torch.arange(ids.shape[1]) < torch.tensor([*map(len, rows)])[:, None]
        return TokenIds(send(ids, self.device), send(mask, self.device))
