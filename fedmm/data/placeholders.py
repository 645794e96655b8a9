"""The FedMVP supplement's stand-ins for an absent modality. They are always masked."""

from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image

from fedmm.data.rows import Modality, Picture, Row
from fedmm.utils.hashing import rng_for

DUMMY_SENTENCE = "This is a photo."


@cache
def noise() -> Picture:
    """Standard normal noise on the scale where pixels span [-1, 1]. One draw serves every row."""
    values = rng_for("placeholder").standard_normal((224, 224, 3)).clip(-1, 1)
    return Picture.from_image("noise", Image.fromarray(np.round((values + 1) * 127.5).astype(np.uint8)))


def with_placeholder(row: Row, modality: Modality) -> Row:
    if modality == "image":
        return replace(row, image=noise(), gap="image", masked=True)
    return replace(row, texts=(DUMMY_SENTENCE,), gap="text", masked=True)
