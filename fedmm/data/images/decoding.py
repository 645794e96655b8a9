"""From an image file's bytes to the RGB picture that a viewer shows."""

import io
import re
from contextlib import suppress

from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from fedmm.data.images.depth import in_eight_bits, is_deep
from fedmm.data.images.dicom import decode_dicom, is_dicom
from fedmm.data.images.flaws import BadPicture, require_usable_size, too_large
from fedmm.utils import limits

PICTURE = re.compile(
    r".*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|hei[cf]|ppm|pgm|dcm|dicom)", re.IGNORECASE | re.DOTALL
)
HEIC = re.compile(rb".{4}ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)  # how such a file begins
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
try:  # it is an extra, since its wheels hold GPL code
    from pillow_heif import register_heif_opener
except ImportError:
    READS_HEIC = False
else:
    READS_HEIC = True
    register_heif_opener()


def decode(content: bytes, *, only_to_check: bool = False, stretches: bool = True) -> Image.Image:
    """`stretches` shows an image of more than eight bits over the range that it uses."""
    try:
        if is_dicom(content):
            return decode_dicom(content)
        image = Image.open(io.BytesIO(content))
        require_usable_size(*image.size)
        if only_to_check:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
        return as_shown(image, stretches)
    except Image.DecompressionBombError:
        raise too_large() from None
    except (BadPicture, MemoryError):
        raise
    except Exception as error:  # each format's reader fails in its own way
        if not READS_HEIC and HEIC.match(content):
            raise BadPicture("is a HEIC file, which needs pillow-heif (pip install 'fedmm[heic]')") from error
        raise BadPicture("does not open as an image" if content else "is an empty file") from error


def as_shown(image: Image.Image, stretches: bool = True) -> Image.Image:
    image.load()
    with suppress(Exception):  # a viewer ignores metadata that it cannot read
        image = image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    if is_deep(image):
        image = in_eight_bits(image, stretches)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
