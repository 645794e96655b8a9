"""The training augmentations of the FedMVP supplement (its Table 4)."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedmm.data.rows import Picture
from fedmm.hashing import rng_for

SIDE = 224


@dataclass(frozen=True)
class View:
    """A picture as one step sees it. View 0 is the picture itself; any other number is an augmentation."""

    picture: Picture
    number: int = 0
    recurs: bool = True  # a live view is seen once, so its features are not worth keeping

    def render(self) -> Image.Image:
        image = self.picture.decode()
        return augment(image, rng_for("view", self.picture.digest, self.number)) if self.number else image


def augment(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    # torchvision's random transforms draw from the global state, so the draws are made here.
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
