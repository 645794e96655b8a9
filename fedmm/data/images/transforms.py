"""Training augmentations. torchvision's random transforms draw from the global state, so these do not."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from fedmm.data.rows import Picture
from fedmm.utils.hashing import recurring_digest, rng_for

SIDE = 224
Augmentation = Literal["fedmvp", "crop", "resized_crop"]
# What an augmentation adds to a view's key. The cache held FedMVP's views before it held any others.
KEY_PARTS: dict[Augmentation, list[str]] = {"fedmvp": [], "crop": ["crop"], "resized_crop": ["resized_crop"]}


@dataclass(frozen=True)
class View:
    """A picture as one step sees it. View 0 is the picture itself; any other number is an augmentation."""

    picture: Picture
    number: int = 0
    recurs: bool = True  # a live view is seen once, so its features are not worth keeping
    augmentation: Augmentation = "fedmvp"
    is_whole: bool = False  # view 0 is then squeezed into a square, or a model would cut off its ends

    @property
    def key(self) -> str:
        """Of its features in the cache."""
        style = KEY_PARTS[self.augmentation] if self.number else ["whole"] if self.is_whole else []
        return recurring_digest(self.picture.digest, self.number, *style)

    def render(self) -> Image.Image:
        image = self.picture.decode()
        if not self.number:
            side = min(image.size)
            return image.resize((side, side), Image.Resampling.BICUBIC) if self.is_whole else image
        change = {"fedmvp": augment, "crop": crop, "resized_crop": resized_crop}[self.augmentation]
        return change(image, rng_for("view", self.picture.digest, self.number))


def augment(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The FedMVP supplement's (its Table 4)."""
    from torchvision.transforms.v2 import functional

    image = functional.rotate(functional.resize(image, [SIDE, SIDE]), rng.uniform(-45, 45))
    if rng.random() < 0.5:
        image = functional.vertical_flip(image)
    if rng.random() < 0.5:
        image = functional.horizontal_flip(image)
    if rng.random() < 0.025:
        image = functional.rgb_to_grayscale(image, 3)
    if rng.random() < 0.8:
        jitters = [
            (functional.adjust_brightness, rng.uniform(0.8, 1.2)),
            (functional.adjust_contrast, rng.uniform(0.9, 1.1)),
            (functional.adjust_saturation, rng.uniform(0.9, 1.1)),
            (functional.adjust_hue, rng.uniform(-0.1, 0.1)),
        ]
        for choice in rng.permutation(len(jitters)):
            adjust, amount = jitters[choice]
            image = adjust(image, amount)
    return image


def crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """FLIP's: with the short side at 240, a random square of 224."""
    side = min(image.size) * SIDE / 240
    return _cut_and_flip(image, side, side, rng)


def resized_crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """CoOp's and the empirical study's: 8% to all of the area, in proportions from 3:4 to 4:3."""
    for _ in range(10):
        area, ratio = rng.uniform(0.08, 1) * image.width * image.height, (4 / 3) ** rng.uniform(-1, 1)
        width, height = (area * ratio) ** 0.5, (area / ratio) ** 0.5
        if width <= image.width and height <= image.height:
            return _cut_and_flip(image, width, height, rng)
    return _cut_and_flip(image, min(image.size), min(image.size), rng)


def _cut_and_flip(image: Image.Image, width: float, height: float, rng: np.random.Generator) -> Image.Image:
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    image = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, left + width, top + height))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image
