"""Running an experiment and using its result, from Python."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pandas.api.types import is_list_like
from PIL import Image

from fedmm import experiment
from fedmm.config.files import load_config, resolve
from fedmm.data.images.decoding import as_shown
from fedmm.data.rows import Picture, Row
from fedmm.data.tables.cells import BadCell, text_of, texts_in, value_in
from fedmm.data.tables.picture_paths import PicturePaths
from fedmm.runs.saved import Prediction, SavedRun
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
        try:
            picture, texts = _picture(image), texts_in(value_in(text, "text"), self._saved.config.data.legacy)
            owner = self._saved.client_named(value_in(client, "client") or None)
        except BadCell as flaw:
            raise UserError(
                f"{flaw.args[0]}. {flaw.args[1]} To predict many rows, use fedmm predict."
            ) from None
        row = Row.of(digest(picture and picture.digest, text_of(text)), picture, texts)
        if prediction := self._saved.predict([row], owner, classes)[0]:
            return prediction
        raise UserError(
            f"{self.results['method']} has nothing to read. Give {' or '.join(self._saved.modalities)}."
        )


def _picture(image: str | PathLike[str] | Image.Image | None) -> Picture | None:
    if isinstance(image, Image.Image):
        return Picture.from_image("The picture", as_shown(image))
    if not isinstance(image, str | PathLike) and (isinstance(image, bytes) or is_list_like(image)):
        raise UserError(
            f"image is of the type {type(image).__name__}. Give one picture's path, or a PIL image."
        )
    if not text_of(image):  # a blank cell of a pandas table is NaN
        return None
    name = fspath(image) if isinstance(image, str | PathLike) else str(image)
    try:
        return Picture.from_file(PicturePaths(Path()).find(name))
    except BadCell as flaw:
        raise UserError(
            f"{name:.200} is not a file: the picture {flaw.args[0]}. Give its path, or pass a text as text=."
        ) from None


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
