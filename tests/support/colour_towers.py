"""A paired model that knows six colours, and a table of such pictures. A tiny CLIP's weights know nothing."""

import re

import numpy as np
import torch
from PIL import Image
from surveys import save

from fedmm.utils.hashing import rng_for

HUES = {
    "red": (210, 40, 40),
    "green": (40, 210, 40),
    "blue": (40, 40, 210),
    "yellow": (210, 210, 40),
    "purple": (210, 40, 210),
    "silver": (40, 210, 210),
}
WIDTH = 96
SOMETHING_ELSE = 0.35  # how far a picture or a text with none of the colours lies from the rest


def features(colours, seed):
    """All have much in common and a little of their own, as CLIP's do."""
    vector = 0.015 * rng_for(seed).standard_normal(WIDTH)
    vector[: len(HUES)] += 0.35 * np.array(colours)
    vector[len(HUES) : len(HUES) + 2] += (1, SOMETHING_ELSE * (1 - max(colours)))
    return torch.tensor(vector, dtype=torch.float32)


def encode_images(self, views):
    means = [np.array(view.picture.decode()).mean((0, 1)) for view in views]
    seen = [[float(np.abs(mean - hue).max() < 40) for hue in HUES.values()] for mean in means]
    return [
        features(own, view.key).repeat(1 + self.grid**2, 1) for own, view in zip(seen, views, strict=True)
    ]


def encode_texts(self, texts):
    seen = [[float(name in re.findall(r"\w+", text)) for name in HUES] for text in texts]
    return [features(own, text).repeat(1 + self.grid, 1) for own, text in zip(seen, texts, strict=True)]


def paint(path, hue, seed):
    """Blotches, so that no two are alike but a copy is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blotches = rng_for("paint", seed).integers(-40, 40, (8, 8, 1)) + HUES.get(hue, (125, 125, 125))
    Image.fromarray(blotches.astype("uint8")).resize((64, 64), Image.Resampling.BICUBIC).save(path)
    return str(path)


def palette(folder, rows=14, name=str, client=lambda hue, number: f"site {number % 2}"):
    """Of each colour, the last four rows are test rows."""
    records = [
        {
            "image": paint(folder / "pictures" / f"{hue}-{number}.png", hue, (hue, number)),
            "text": f"a {hue} shape" + " ." * number,
            "label": name(hue),
            "client": client(hue, number),
            "split": "train" if number < rows - 4 else "test",
        }
        for hue in HUES
        for number in range(rows)
    ]
    return records, save(folder / "palette.csv", records)


def words_with(lab, clip, table, *more):
    """A table's defaults, with tiny models for its own."""
    models = f"encoders={{image: [{lab.tiny['vit']}, {clip}], text: [{lab.tiny['bert']}, {clip}]}}"
    return [f"data={{name: table, root: {table}}}", models, "partition=column", "method=gaussian", *more]
