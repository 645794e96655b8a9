"""Why a file cannot be used as a picture."""

from fedmm.utils import limits


class BadPicture(Exception):
    """Its message completes "The picture ..."."""


def require_usable_size(width: int, height: int) -> None:
    if width * height > limits.PIXELS:
        raise too_large()
    if max(width, height) > limits.ELONGATION * min(width, height):
        raise BadPicture(f"is more than {limits.ELONGATION} times as long as it is wide")


def too_large() -> BadPicture:
    return BadPicture(f"has more than {limits.PIXELS:,} pixels")
