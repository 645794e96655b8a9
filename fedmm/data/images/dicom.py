"""A DICOM file's image, as a viewer first shows it."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedmm.data.images.depth import between, grey_image
from fedmm.data.images.flaws import BadPicture, require_usable_size

DICOM_SUFFIXES = (".dcm", ".dicom")
PREAMBLE, MAGIC = 128, b"DICM"


def is_dicom(content: bytes) -> bool:
    return content.startswith(MAGIC, PREAMBLE)


def is_dicom_file(path: Path) -> bool:
    """Scanners often give no extension. DICOMDIR only lists the other files."""
    with suppress(OSError), path.open("rb") as file:
        return path.name.upper() != "DICOMDIR" and is_dicom(file.read(PREAMBLE + len(MAGIC)))
    return False


def decode_dicom(content: bytes) -> Image.Image:
    try:
        import pydicom
        from pydicom.pixels import apply_color_lut
    except ImportError:
        raise BadPicture("is a DICOM file, which needs pydicom (pip install 'fedmm[dicom]')") from None

    scan = pydicom.dcmread(io.BytesIO(content))
    pixels = _pixels_of(scan)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(pixels, scan)[..., :3]
        return grey_image(colours / (255 if colours.max() <= 255 else 65535))
    if pixels.ndim == 3:  # pydicom gives any other colours as RGB
        return grey_image(between(pixels, 0, 2**scan.BitsStored - 1))
    shares = _brightness(pixels, scan)
    is_inverted = (
        scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    )
    return grey_image(1 - shares if is_inverted else shares).convert("RGB")


def _pixels_of(scan: Any) -> np.ndarray:
    if not any(name in scan for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise BadPicture("is a DICOM file without an image, such as a report")
    if int(scan.get("NumberOfFrames") or 1) > 1:
        raise BadPicture("is a DICOM file with several frames, and only single images are read")
    require_usable_size(scan.Columns, scan.Rows)
    try:
        return np.asarray(scan.pixel_array)
    except (RuntimeError, NotImplementedError) as error:
        raise BadPicture(
            f"is a DICOM file whose compression ({scan.file_meta.TransferSyntaxUID.name}) no installed "
            "plug-in of pydicom could decode"
        ) from error


def _brightness(pixels: np.ndarray, scan: Any) -> np.ndarray:
    """From 0 to 1: the stored values in the scanner's units, seen through the file's first window."""
    from pydicom.pixels import apply_modality_lut, apply_voi

    levels = apply_modality_lut(pixels, _part(scan, "PixelValueTransformationSequence")).astype(np.float64)
    view = _part(scan, "FrameVOILUTSequence")
    if view.get("VOILUTSequence"):
        bits = view.VOILUTSequence[0].LUTDescriptor[2]
        return between(apply_voi(levels.round().astype(np.int64), view), 0, 2**bits - 1)
    centre, width = _first(view.get("WindowCenter")), _first(view.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        return _windowed(levels, centre, width, view.get("VOILUTFunction"))
    if pixels.dtype == np.uint8 and scan.BitsStored == 8 and np.array_equal(levels, pixels):
        return levels / 255
    shown = levels[pixels != scan.get("PixelPaddingValue", np.nan)]
    return between(levels, shown.min(), shown.max()) if shown.size else np.zeros_like(levels)


def _windowed(levels: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    """By the DICOM standard, part 3, C.11.2. pydicom's own scales to a range that it does not return."""
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (levels - centre) / width)) / 2
    return between(levels, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))


def _part(scan: Any, name: str) -> Any:
    """An "enhanced" file keeps these settings in groups, and any other at its top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if scan.get(groups) and (found := scan.get(groups)[0].get(name)):
            return found[0]
    return scan


def _first(value: Any) -> float | None:
    return None if value in (None, "") else float(np.ravel(value)[0])
