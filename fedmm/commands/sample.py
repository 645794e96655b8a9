"""`fedmm sample`: a small table of drawn shapes, to try the other commands on."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedmm.data.sources.demo import SHAPES, Demo, example_of
from fedmm.runs.outputs import Output
from fedmm.utils.console import say
from fedmm.utils.hashing import rng_for

SITES = ("Alta", "Bergen", "Oslo")
ROWS_OF_A_SHAPE = 30
Line = dict[str, str]


def sample(out: Path, with_models: bool = False) -> None:
    files = _files()
    if with_models:
        from fedmm.commands.sample_models import rehearsal_files

        files |= rehearsal_files(out)

    def objection() -> str | None:
        found = (name for name in files if (out / name).exists())
        changed = next((name for name in found if (out / name).read_bytes() != files[name]), None)
        return changed and f"has a {changed} that is not the sample's"

    with Output(out, "--out", objection, list(files)).claimed():
        for name, content in files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(content)
    say(f"{out / 'shapes.csv'} has {len(SHAPES) * ROWS_OF_A_SHAPE} shapes at three sites, some with gaps.")
    say(f"Each site's rows are also a table of their own, and {out / 'new.csv'} has rows to predict.")
    if with_models:
        say(f"{out / 'tiny.yaml'} and {out / 'tiny-methods.yaml'} use tiny random models.")


def _files() -> dict[str, bytes]:
    """By their paths within the folder."""
    options, files = Demo.Options(name="demo"), {}
    labelled: list[Line] = []
    new: list[Line] = []
    for label, name in enumerate(SHAPES):
        for number in range(ROWS_OF_A_SHAPE + 1):
            example, file = (
                example_of(label, name, number, options),
                f"images/{len(labelled) + len(new):03}.png",
            )
            line = {"image": file, "text": example["texts"][number % 2]}
            if number == ROWS_OF_A_SHAPE:
                new.append(line)
            else:
                # Of every ten rows, one lacks its image and two their text.
                gap = {3: "image", 6: "text", 7: "text"}.get(number % 10)
                line |= {gap: ""} if gap else {}
                labelled.append(line | {"label": name, "client": SITES[number % len(SITES)]})
            if line["image"]:
                files[file] = example["image"]["bytes"]

    files["images/stranger.png"] = _something_else()
    new[0]["text"], new[1]["image"] = "", ""
    new.append({"image": "images/stranger.png", "text": "Greetings from the seaside!"})
    files |= {"shapes.csv": _as_csv(labelled), "new.csv": _as_csv(new)}
    for site in SITES:
        files[f"{site.lower()}.csv"] = _as_csv([line for line in labelled if line["client"] == site])
    return files


def _something_else() -> bytes:
    clouds, file = rng_for("stranger").integers(0, 256, (12, 12, 3), np.uint8), io.BytesIO()
    Image.fromarray(clouds).resize((128, 128), Image.Resampling.BICUBIC).save(file, "PNG")
    return file.getvalue()


def _as_csv(lines: Sequence[Line]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), list(lines[0]))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue().encode()
