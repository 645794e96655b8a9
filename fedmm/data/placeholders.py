"""The FedMVP supplement's stand-ins, which take a missing input's place in a batch and are always masked."""

from functools import cache

import numpy as np
from PIL import Image

from fedmm.data.rows import Picture, Row
from fedmm.utils.hashing import rng_for

DUMMY_SENTENCE = "This is a photo."


@cache
def noise() -> Picture:
    """Standard normal noise on the scale where pixels span [-1, 1]. One draw serves every row."""
    values = rng_for("placeholder").standard_normal((224, 224, 3)).clip(-1, 1)
    return Picture.from_image("noise", Image.fromarray(np.round((values + 1) * 127.5).astype(np.uint8)))


def fingerprint_as_read(row: Row) -> str:
    """Of a row after completion, with the stand-ins that a batch would give it."""
    missing = [] if row.is_record else row.missing()
    for name in missing:
        row = row.with_value(name, noise() if name == "image" else (DUMMY_SENTENCE,))
    return row.fingerprint_with(has_stand_in=bool(missing))
