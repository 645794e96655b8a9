"""Running an experiment and using its result, from Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from PIL import Image

from fedmm import experiment
from fedmm.config.files import load_config, resolve
from fedmm.data.images.decoding import as_shown
from fedmm.data.rows import Picture, Row
from fedmm.data.tables.pairs import texts_in
from fedmm.data.tables.reading import text_of
from fedmm.runs.saved import Prediction, SavedRun
from fedmm.utils import limits
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest


class Run:
    """A finished run. Its models are loaded at the first prediction."""

    def __init__(self, folder: str | PathLike[str], *overrides: str) -> None:
        self._saved = SavedRun(Path(folder).expanduser(), overrides)
        self.folder: Path = self._saved.folder
        self.results: dict[str, Any] = self._saved.results

    def predict(
        self,
        image: str | PathLike[str] | Image.Image | None = None,
        text: str | None = None,
        *,
        client: str | int | None = None,
        classes: Sequence[str] | None = None,
    ) -> Prediction:
        """Classify a picture, a text or both. What is absent is filled as it was for the run's test rows."""
        picture, text = _picture(image), text_of(text)
        if len(text) > limits.TEXT_CHARACTERS:
            raise UserError(f"The text has over {limits.TEXT_CHARACTERS:,} characters. Shorten it.")
        row = Row.of(digest(picture and picture.digest, text), picture, texts_in(text))
        owner = self._saved.client_named(None if client is None else str(client))
        if not row.is_empty and (prediction := self._saved.predict([row], owner, classes)[0]):
            return prediction
        raise UserError(
            f"{self.results['method']} has nothing to read. Give {' or '.join(self._saved.modalities)}."
        )


def _picture(image: str | PathLike[str] | Image.Image | None) -> Picture | None:
    if isinstance(image, Image.Image):
        return Picture.from_image("The picture", as_shown(image))
    if not text_of(image):  # a blank cell of a pandas table is NaN
        return None
    if not (path := Path(str(image)).expanduser()).is_file():
        raise UserError(f"{image} is not a file. Give a picture's path, or pass a text as text=.")
    return Picture.from_file(path)


def run(config: str | PathLike[str] | Mapping[str, Any] = "demo", *overrides: str) -> Run:
    """As `fedmm train`: run or resume an experiment, from a YAML file, a preset's name or its settings."""
    settings = (
        resolve(config, overrides) if isinstance(config, Mapping) else load_config([str(config), *overrides])
    )
    experiment.train(settings)
    return Run(settings.output)


def load(folder: str | PathLike[str], *overrides: str) -> Run:
    """Open a finished run. It takes the overrides that `fedmm predict` takes."""
    return Run(folder, *overrides)
