"""A model's image preprocessing, as the few figures from which the predictor repeats it."""

from typing import Any

from PIL import Image
from torchvision import transforms

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def steps_of(preprocessing: Any) -> dict[str, Any]:
    """Of transformers' image processor, or of the transforms of open_clip or timm."""
    composed = getattr(preprocessing, "val_transforms", preprocessing)
    return _of_transforms(composed) if isinstance(composed, transforms.Compose) else _of_processor(composed)


def _of_transforms(composed: transforms.Compose) -> dict[str, Any]:
    resize, crop, normalise = (
        next((step for step in composed.transforms if isinstance(step, kind)), None)
        for kind in (transforms.Resize, transforms.CenterCrop, transforms.Normalize)
    )
    assert resize and normalise, "it does not resize and normalise"
    return {
        "resize": resize.size if isinstance(resize.size, int) else list(resize.size),
        "filter": int(FILTERS[resize.interpolation.value]),
        "resized_by": "pillow",
        "crop": list((crop or resize).size),
        "crop_rounds": True,
        "mean": [float(value) for value in normalise.mean],
        "std": [float(value) for value in normalise.std],
    }


def _of_processor(processor: Any) -> dict[str, Any]:
    settings, size = processor.to_dict(), dict(processor.size)
    side = size.get("shortest_edge")
    resize = crop = side or [size["height"], size["width"]]
    if settings.get("do_center_crop"):
        crop = [settings["crop_size"]["height"], settings["crop_size"]["width"]]
    elif side and settings.get("crop_pct"):  # ConvNeXt's, which squeezes large images and crops small ones
        resize, crop = int(side / settings["crop_pct"]) if side < 384 else [side, side], [side, side]
    is_normalised = settings.get("do_normalize")
    return {
        "resize": resize,
        "filter": int(settings["resample"]),
        "resized_by": "torch" if processor.backend == "torchvision" else "pillow",
        "crop": crop,
        "crop_rounds": False,
        "mean": list(settings["image_mean"]) if is_normalised else [0, 0, 0],
        "std": list(settings["image_std"]) if is_normalised else [1, 1, 1],
    }
