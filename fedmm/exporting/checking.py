"""An export beside its run, on made-up rows that go through every step of the preprocessing."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fedmm.assembly.saved_run import SavedRun
from fedmm.data.fields import Range
from fedmm.data.rows import NO_LABEL, Picture, Row
from fedmm.exporting.predictor import Predictor
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for

TOLERANCE = 0.002  # of a probability
# A made-up row may be so easy that any model is sure of it, so the probabilities' logarithms are compared
# too. Within this, a row on the very border between two classes is within the tolerance.
LOG_TOLERANCE = 4 * TOLERANCE
TEXTS = (
    "A small, red one.",
    "It\u2019s \u201cquite\u201d LARGE \u2013 café, naïve, \ufb01ne &amp; 12.5 cm;\nsehr „groß“, 很大。",
    " ".join(f"Line {number} of a long note says that it is like the last." for number in range(24)),
)


def check(run: SavedRun, client: int | None, folder: Path) -> float:
    """The greatest difference in a probability. One past the tolerance is an error."""
    predictor, rows = Predictor(folder), list(_rows(run))
    worst = 0.0
    with progress("Checking", len(rows), "row", keep=False) as bar:
        for row, expected in zip(rows, run.predict(rows, client), strict=True):
            assert expected is not None
            found = predictor.predict(**{name: _as_given(value) for name, value in row.values.items()})
            ours, theirs = (np.array([*own.values()]) for own in (found, expected.probabilities))
            worst = max(worst, float(abs(ours - theirs).max()))
            logs = np.log(np.clip([ours, theirs], 1e-9, None))
            if not (worst <= TOLERANCE and abs(logs[0] - logs[1]).max() <= LOG_TOLERANCE):
                raise UserError(
                    f"On a made-up row with {' and '.join(row.values)}, the export does not answer as the "
                    "run does, so nothing was written. fedmm cannot repeat how one of the run's encoders "
                    "reads its input. Train with other encoders, or predict with fedmm itself."
                )
            bar.update()
    return worst


def _rows(run: SavedRun) -> Iterator[Row]:
    """Three with every input; then each input alone, and each missing."""
    inputs = run.task.inputs
    patterns = [[*inputs]] * 3
    if len(inputs) > 1:
        patterns += [[name] for name in inputs]
    if len(inputs) > 2:
        patterns += [[other for other in inputs if other != name] for name in inputs][:8]
    for number, names in enumerate(patterns):
        values = {name: _value(run, name, number) for name in names}
        if known := {name: value for name, value in values.items() if value}:
            yield Row(f"made up {number}", NO_LABEL, known, inputs=run.task.kinds)


def _value(run: SavedRun, name: str, number: int) -> Any:
    rng, values = rng_for("made-up row", name, number), run.task.fields.get(name)
    if isinstance(values, Range):
        return repr(float(rng.uniform(values.min, values.max)))
    if values is not None:
        return values[number % len(values)] if values else None
    if run.task.kinds[name] == "text":
        return (TEXTS[number % len(TEXTS)],)
    mode, size = (("RGB", (333, 251)), ("RGBA", (190, 301)), ("L", (97, 64)))[number % 3]
    blobs = Image.fromarray(rng.integers(0, 256, (9, 9, 4), np.uint8)).resize(size, Image.Resampling.LANCZOS)
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    blobs.convert(mode).save(file, "PNG", exif=exif)
    return Picture(f"{name} {number}", file.getvalue)


def _as_given(value: Any) -> Any:
    return Image.open(io.BytesIO(value.read())) if isinstance(value, Picture) else value
