"""Plug-ins for jobs so small that a simulator's own cost is all that shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import torch
from PIL import Image
from torch import Tensor, nn

from fedmm.data.dataset_table import join_columns
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.data.sources.base import Source
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Batch
from fedmm.method import Method
from fedmm.task import Task
from fedmm.utils.hashing import rng_for


class Noise(Source):
    """Each class is noise around its own colour. Rows share a few pictures, which encode quickly."""

    class Options(Source.Options):
        split: str = "official"
        train: int = 2000
        test: int = 500
        pictures: int = 500
        kinds: int = 10

    def load(self) -> datasets.Dataset:
        options, rng, pictures = self.options, rng_for("noise"), []
        colours = rng.integers(0, 128, (options.kinds, 3))
        for number in range(options.pictures):
            pixels = colours[number % options.kinds] + rng.integers(0, 128, (32, 32, 3))
            pictures.append(Picture.from_image("", Image.fromarray(pixels.astype("uint8"))).read())
        rows = range(options.train + options.test)
        columns = {
            "id": [str(row) for row in rows],
            "image": [{"bytes": pictures[row % len(pictures)], "path": None} for row in rows],
            "label": [row % options.kinds for row in rows],
            "split": ["train"] * options.train + ["test"] * options.test,
        }
        return join_columns(columns, [f"class {label}" for label in range(options.kinds)])


class Probe(Method):
    """A linear classifier on a ViT's cached class token."""

    modalities = ("image",)
    vectorises = True

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        self.inputs = [task.encoders.image]
        self.head = nn.Linear(task.encoders.image.config.hidden_size, len(task.class_names))

    def forward(self, batch: Batch) -> Tensor:
        return self.head(batch[self.inputs[0]].summary)


class Bulk(FrozenEncoder[View]):
    modality, batch_size = "image", 16
    width, tokens = 768, 1365  # 4 MB a picture

    def recipe(self) -> Mapping[str, object]:
        return {"encoder": "bulk", "tokens": self.tokens}

    def mean_bytes(self, items: Sequence[View]) -> float:
        return 4 * self.tokens * self.width

    def encode(self, items: Sequence[View]) -> list[Tensor]:
        colours = (torch.tensor(view.render().resize((1, 1)).getpixel((0, 0))) / 64 - 2 for view in items)
        return [colour.repeat(self.tokens, self.width // 3) for colour in colours]


class Bulky(Probe):
    """It reads every byte of features that are large, though they hold only the picture's mean colour."""

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        encoders = task.encoders
        self.inputs = [Bulk(encoders.source("image"), encoders.cache_dir, encoders.processes)]

    def forward(self, batch: Batch) -> Tensor:
        return self.head(batch[self.inputs[0]].tokens.mean(1))


class Idle(Bulky):
    """It is given a vector for each row, and answers without looking at it."""

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        self.inputs[0].tokens, self.inputs[0].batch_size = 1, 1024

    def forward(self, batch: Batch) -> Tensor:
        return self.head.bias.expand(len(batch[self.inputs[0]].summary), -1)
