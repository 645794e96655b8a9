"""Why a file cannot be used as a picture."""

from fedmm.utils import limits

TOO_LARGE = f"has more than {limits.PIXELS:,} pixels"


class BadPicture(Exception):
    """Its message completes "The picture ..."."""


def require_usable_size(width: int, height: int) -> None:
    if width * height > limits.PIXELS:
        raise BadPicture(TOO_LARGE)
    if max(width, height) > limits.ELONGATION * min(width, height):
        raise BadPicture(f"is more than {limits.ELONGATION} times as long as it is wide")
