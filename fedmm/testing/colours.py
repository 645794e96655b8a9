"""A task that either modality settles alone: a noisy patch of one colour, and a text that names it."""

import datasets
from PIL import Image

from fedmm.data.dataset_table import make_table
from fedmm.data.rows import Picture
from fedmm.data.sources.base import Source
from fedmm.utils.hashing import rng_for

NAMES = ["red", "green", "blue"]


class Colours(Source):
    class Options(Source.Options):
        rows_per_class: int = 8
        padding: int = 0
        multi_label: bool = False  # red is then warm, blue cold, and green both

    options: Options

    def load(self) -> datasets.Dataset:
        numbers = range(self.options.rows_per_class)
        records = [self._record(label, number) for label in range(3) for number in numbers]
        return make_table(records, ["warm", "cold"] if self.options.multi_label else NAMES)

    def _record(self, label: int, number: int) -> dict[str, object]:
        name = NAMES[label]
        pixels = rng_for("colours", name, number).integers(0, 60, (32, 32, 3))
        pixels[..., label] += 190
        picture = Picture.from_image(name, Image.fromarray(pixels.astype("uint8")))
        return {
            "id": f"{name}-{number}",
            "image": {"bytes": picture.read(), "path": None},
            "texts": [f"{name} " * (3 + number % 3) + "is" + " a" * self.options.padding],
            "label": [[0], [0, 1], [1]][label] if self.options.multi_label else label,
        }
