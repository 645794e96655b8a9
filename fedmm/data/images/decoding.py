"""From an image file's bytes to the RGB picture that a viewer shows."""

import io
import re
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from pillow_heif import register_heif_opener

from fedmm.utils import limits

PICTURE = re.compile(
    r".*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|hei[cf]|ppm|pgm)", re.IGNORECASE | re.DOTALL
)
UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = limits.PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors leave megabytes of history there
register_heif_opener()


class BadPicture(Exception):
    """Its message completes "The picture ..."."""


def decode(content: bytes, *, only_to_check: bool = False) -> Image.Image:
    too_large = BadPicture(f"has more than {limits.PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > limits.PIXELS:
            raise too_large
        if max(image.size) > limits.ELONGATION * min(image.size):
            raise BadPicture(f"is more than {limits.ELONGATION} times as long as it is wide")
        if only_to_check:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
        return as_shown(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except (BadPicture, MemoryError):
        raise
    except Exception as error:  # each format's reader fails in its own way
        raise BadPicture("does not open as an image" if content else "is an empty file") from error


def as_shown(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # a viewer ignores metadata that it cannot read
        image = image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, to white
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((levels.clip(0) * (255 / max(white, levels.max()))).round().astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
