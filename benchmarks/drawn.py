"""A dataset of the size and shape of the Flowers sample, for machines that have no data."""

import io
from functools import cache

import datasets
from PIL import Image

from fedmm.data.dataset_table import join_columns
from fedmm.data.sources.base import Source
from fedmm.utils.hashing import rng_for

WORDS = (  # each is one of CLIP's tokens
    "red pink blue white yellow purple orange wild desert water tiger sword moon king prince mountain "
    "rose lily daisy orchid poppy iris lotus violet petal leaf stem large small round pointed bright"
)
NAME_LENGTHS, CAPTION_LENGTHS = (1, 6), (10, 21)  # the real names have 2.9 tokens on average


class Flowers(Source):
    """Blotches of colour as JPEG files, under names and captions that mean nothing."""

    class Options(Source.Options):
        rows_per_class: int = 20
        size: tuple[int, int] = (320, 224)

    def load(self) -> datasets.Dataset:
        return _draw(self.options.classes or 102, self.options.rows_per_class, self.options.size)


@cache  # every side of every workload loads it
def _draw(classes: int, rows_per_class: int, size: tuple[int, int]) -> datasets.Dataset:
    rng, words = rng_for("drawn flowers"), WORDS.split()

    def phrase(lengths: tuple[int, int]) -> str:
        return " ".join(rng.choice(words, rng.integers(*lengths)))

    def picture() -> bytes:
        blotches = Image.fromarray(rng.integers(0, 256, (12, 16, 3), "uint8"))
        blotches.resize(size, Image.Resampling.BILINEAR).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    names: dict[str, None] = {}
    while len(names) < classes:
        names[phrase(NAME_LENGTHS)] = None
    rows = range(classes * rows_per_class)
    columns = {
        "id": [str(row) for row in rows],
        "image": [{"bytes": picture(), "path": None} for _ in rows],
        "texts": [[phrase(CAPTION_LENGTHS) for _ in range(10)] for _ in rows],
        "label": [row % classes for row in rows],
    }
    return join_columns(columns, list(names))
