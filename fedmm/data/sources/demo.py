"""A synthetic dataset, drawn and described by code: the label is the shape, whatever its colour."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import datasets
import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from fedmm.data.dataset_table import make_table
from fedmm.data.rows import Picture
from fedmm.data.sources.base import Source, Subject
from fedmm.options import Size
from fedmm.utils.hashing import rng_for

SIDE = 128
POOL_OF_EACH = 12
# name -> (the radii of its corners, going round; two ways to describe it without its name)
SHAPES = {
    "circle": ([1.0] * 48, ("a round edge", "no corners at all")),
    "triangle": ([1.0] * 3, ("three sides", "three sharp corners")),
    "square": ([1.0] * 4, ("four equal sides", "four right angles")),
    "star": ([1.0, 0.4] * 5, ("five points", "five pointed arms")),
    "hexagon": ([1.0] * 6, ("six sides", "the outline of a honeycomb cell")),
    "gear": ([1.0, 1.0, 0.7, 0.7] * 8, ("teeth around its rim", "eight blunt teeth")),
}
INKS = ("red", "blue", "green", "orange", "purple", "brown")
OWN_INKS = (*INKS[:-1], "black")  # by shape. BLIP calls this brown red
GROUNDS = ("white", "yellow", "pink", "silver")
WORDINGS = list(
    product(("this", "the", "that", "one", "our"), ("shape", "figure", "form", "sign", "mark", "piece"))
)


def _plain_texts(shape: str, ground: str) -> list[str]:
    return [f"{shape} lies on {ground}.", f"on {ground} is {shape}."]


class Demo(Source):
    class Options(Source.Options):
        split: Literal["random"] = "random"
        rows_per_class: Size = Field(30, ge=2, description="How many are drawn.")
        varied_texts: bool = Field(True, description="Word each of thirty rows of a class in its own way.")
        told_by: Literal["outline", "colour"] = Field(
            "outline", description="What a text tells its shape by. With `colour`, each shape has its own."
        )

    options: Options
    subject = Subject(
        "shape",
        ("shape", "background"),
        # In several wordings, or a model would know BLIP's texts by their wording and not by what they say.
        captions=tuple(
            text
            for opening, noun in WORDINGS[::7]
            for text in _plain_texts(f"{opening} {{color}} {noun}", "{background}")
        ),
    )
    synthetic = True

    def load(self) -> datasets.Dataset:
        records = [
            example_of(label, name, number, self.options)
            for label, name in enumerate(list(SHAPES)[: self.options.classes])
            for number in range(self.options.rows_per_class)
        ]
        return make_table(records, list(SHAPES))


def drawn_pool() -> list[Picture]:
    """Pictures that are in no split, for `search`: more of each shape, and blots that are none of them."""
    outlines = [radii for radii, _ in SHAPES.values()] * POOL_OF_EACH
    outlines += [rng_for("demo blot", number).uniform(0.3, 1, 14).tolist() for number in range(POOL_OF_EACH)]
    return [
        Picture.from_image(f"drawing {number}", _drawing(radii, rng_for("demo pool", number))[0])
        for number, radii in enumerate(outlines)
    ]


def _drawing(
    radii: list[float], rng: np.random.Generator, inks: Sequence[str] = INKS
) -> tuple[Image.Image, str, str]:
    """With the colours of its ink and its ground."""
    ink, ground = str(rng.choice(inks)), str(rng.choice(GROUNDS))
    radius = rng.uniform(0.25, 0.42) * SIDE
    centre = rng.uniform(radius, SIDE - radius, 2)
    angles = rng.uniform(0, math.tau) + np.linspace(0, math.tau, len(radii), endpoint=False)
    corners = centre + radius * np.array(radii)[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    image = Image.new("RGB", (SIDE, SIDE), ground)
    ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=ink)
    return image, ink, ground


def example_of(label: int, name: str, number: int, options: Demo.Options) -> dict[str, Any]:
    radii, hints = SHAPES[name]
    inks = [OWN_INKS[label]] if options.told_by == "colour" else INKS
    image, ink, ground = _drawing(radii, rng_for("demo", name, number), inks)
    row_id = f"{name}-{number}"
    first, second = f"this {ink} shape", f"something {ink}"
    if options.varied_texts:  # or rows of the same colours would share texts, on both sides of the split
        opening, noun = WORDINGS[number % len(WORDINGS)]
        first = second = f"{opening} {ink} {noun}"
    if options.told_by == "colour":
        texts = _plain_texts(first, ground)
    else:
        texts = [
            f"{first} has {hints[0]} and lies on {ground}.",
            f"on a {ground} background is {second} with {hints[1]}.",
        ]
    return {
        "id": row_id,
        "image": {"bytes": Picture.from_image(row_id, image).read(), "path": None},
        "texts": texts,
        "label": label,
        "split": None,
    }
