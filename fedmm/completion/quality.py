"""Telling generated output that is plainly broken."""

import re

import numpy as np
from numpy.typing import NDArray

BLACK = 2 / 255
# A word four times running, a phrase of two to eight words three times, or a word piece four times.
LOOP = re.compile(r"(?<!\S)(?:(\S+ )\1{3}|((?:\S+ ){2,8})\2{2})|([^\W\d]{2,12})\3{3}")


def picture_flaw(pixels: NDArray[np.floating]) -> str | None:
    """For pixels in [0, 1]."""
    if not np.isfinite(pixels).all():
        return "the picture has NaN pixels"
    return "the picture is black" if pixels.max() <= BLACK else None


def text_flaw(text: str) -> str | None:
    words = re.findall(r"\w+", text.lower())
    if not words:
        return "the text is empty"
    return "the text loops" if LOOP.search(" ".join(words) + " ") else None
