"""Telling whether a picture is a copy of one of a dataset's own. A false alarm costs little."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.rows import Picture
from fedmm.utils.console import progress

SKETCH = 24  # pixels a side
SAME_SKETCH = 0.97  # a correlation
SUSPECTS = 3  # the dataset's nearest pictures, which are searched for a crop
SIDE = 48  # pixels along the longer side of a picture in that search
LEAST_CROP = 0.65  # of the longest that would fit
SAME_PART = 0.12  # the squared difference between a crop and its place, as a share of the crop's variance


class CopyDetector:
    def __init__(self, pictures: Sequence[Picture], features: Tensor) -> None:
        """`features` are a model's, of unit length, for the `pictures` whose copies are to be found."""
        self.pictures, self.features = pictures, features
        self.sketches = torch.zeros(len(pictures), SKETCH**2)
        with progress("Sketching pictures", len(pictures), "picture", keep=False) as bar:
            for place, picture in enumerate(pictures):
                self.sketches[place] = _sketch(picture).flatten()
                bar.update()
        self._digests = {picture.digest for picture in pictures}
        self._whole: dict[str, bool] = {}
        self._cropped: dict[str, bool] = {}

    def is_whole_copy(self, picture: Picture) -> bool:
        """Even if it is resized, compressed, grey, turned or mirrored. This is the quick check."""
        if picture.digest not in self._whole:
            sketch = _sketch(picture)
            poses = [side.rot90(turns).flatten() for side in (sketch, sketch.flip(1)) for turns in range(4)]
            self._whole[picture.digest] = bool((self.sketches @ torch.stack(poses, 1) >= SAME_SKETCH).any())
        return self._whole[picture.digest] or picture.digest in self._digests

    def is_cropped_copy(self, picture: Picture, features: Tensor) -> bool:
        """Whether either picture is a large part of the other, as after a crop or with a border."""
        if picture.digest not in self._cropped:
            nearest = (self.features @ features).topk(min(SUSPECTS, len(self.pictures))).indices.tolist()
            image, suspects = _thumbnail(picture), (_thumbnail(self.pictures[place]) for place in nearest)
            found = any(_is_part_of(image, each) or _is_part_of(each, image) for each in suspects)
            self._cropped[picture.digest] = found
        return self._cropped[picture.digest]


def _sketch(picture: Picture) -> Tensor:
    """Centred and of unit length, so that the product of two is their correlation."""
    small = picture.decode().convert("L").resize((SKETCH, SKETCH), Image.Resampling.LANCZOS)
    levels = torch.from_numpy(np.array(small, np.float32)).flatten()
    return normalize(levels - levels.mean(), dim=0).view(SKETCH, SKETCH)


def _thumbnail(picture: Picture) -> Image.Image:
    image = picture.decode().copy()
    image.thumbnail((4 * SIDE, 4 * SIDE))
    return image


def _is_part_of(part: Image.Image, whole: Image.Image) -> bool:
    """By sliding `part` over `whole`, at each size."""
    from scipy.signal import fftconvolve

    large = _shrunk(whole, SIDE / max(whole.size))
    fitting = min(large.shape[1] / part.width, large.shape[0] / part.height) * max(part.size)
    for side in range(int(fitting + 1e-6), int(LEAST_CROP * fitting), -1):
        small = _shrunk(part, side / max(part.size))
        products = fftconvolve(large, small[::-1, ::-1], "valid", axes=(0, 1)).sum(2)
        squares = fftconvolve((large**2).sum(2), np.ones(small.shape[:2]), "valid")
        least = (squares - 2 * products).min() + (small**2).sum()
        if least < SAME_PART * ((small - small.mean((0, 1))) ** 2).sum():
            return True
    return False


def _shrunk(image: Image.Image, factor: float) -> NDArray[np.float64]:
    """`[height, width, 3]`."""
    size = max(1, round(image.width * factor)), max(1, round(image.height * factor))
    return np.array(image.resize(size, Image.Resampling.BILINEAR)) / 255
