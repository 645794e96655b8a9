"""Images with more than 256 grey levels, such as scans, which seldom fill their file's range."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

JPEG_START = b"\xff\xd8"
WHITE = 65535  # of 16 bits


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_file(content: bytes) -> bool:
    """By its header alone."""
    if not content.startswith(JPEG_START):
        with suppress(Exception):  # a bad file is reported when it is decoded
            return is_deep(Image.open(io.BytesIO(content)))
    return False


def in_eight_bits(image: Image.Image, stretches: bool) -> Image.Image:
    """Pillow would clip the levels at 255, to white. Unless it `stretches`, the range is the file's."""
    levels, white = np.asarray(image, dtype=np.float32), 1 if image.mode == "F" else WHITE
    if stretches and (used := _range_in_use(levels, white)):
        return grey_image(between(levels, *used))
    levels = np.nan_to_num(levels)
    return Image.fromarray((levels.clip(0) * (255 / max(white, levels.max()))).round().astype(np.uint8))


def _range_in_use(levels: np.ndarray, white: int) -> tuple[float, float] | None:
    """None if the file's own range suits the image."""
    shown = levels[np.isfinite(levels) & (levels != WHITE)]  # a mark in pure white is no part of a scan
    if not shown.size:
        return None
    low, high = float(shown.min()), float(shown.max())
    fills_it = low >= 0 and high <= white and high - low >= white / 2
    had_eight_bits = white == WHITE and not (shown % (WHITE // 255)).any()
    return None if low == high or fills_it or had_eight_bits else (low, high)


def between(levels: np.ndarray, black: float, white: float) -> np.ndarray:
    """From 0 to 1."""
    return np.nan_to_num((levels - black) / max(white - black, 1e-30)).clip(0, 1)


def grey_image(shares: np.ndarray) -> Image.Image:
    return Image.fromarray((255 * shares).round().astype(np.uint8))
