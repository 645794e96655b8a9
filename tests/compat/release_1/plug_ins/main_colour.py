"""A generator: it fills a missing text by naming the colour at the picture's centre."""

from collections.abc import Sequence
from math import dist

from PIL import ImageColor

import fedmm


class MainColour(fedmm.Generator):
    class Options(fedmm.Generator.Options):
        colours: tuple[str, ...] = ("red", "green", "blue", "orange", "purple", "brown", "black", "white")

    fills = ("text",)
    batch_size = 64

    def plan(self, gap: fedmm.Gap) -> dict[str, object]:
        # All that determines the text, besides the options. Raise the version when the code changes.
        return {"picture": gap.row.picture.digest, "version": 1}

    def generate(self, jobs: Sequence[fedmm.Job]) -> list[fedmm.Fill]:
        return [fedmm.Fill(texts=(f"this is something {self.name(job.gap.row.picture)}.",)) for job in jobs]

    def name(self, picture: fedmm.Picture) -> str:
        centre = picture.decode().resize((5, 5)).getpixel((2, 2))
        return min(self.options.colours, key=lambda colour: dist(ImageColor.getrgb(colour), centre))
