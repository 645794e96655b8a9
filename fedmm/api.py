"""Running an experiment and using its result, from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pandas.api.types import is_list_like
from PIL import Image

from fedmm import experiment
from fedmm.assembly.saved_run import Prediction, SavedRun
from fedmm.config.files import load_config, resolve
from fedmm.config.trust import any_code, imported_code
from fedmm.data.images.decoding import as_shown
from fedmm.data.rows import MODALITIES, NO_LABEL, DecodedPicture, Picture, Row, together
from fedmm.data.tables.cells import BadCell, text_of, texts_in, value_in
from fedmm.data.tables.picture_paths import PicturePaths
from fedmm.utils.batching import chunks
from fedmm.utils.console import without_bars
from fedmm.utils.errors import UserError, suggestion
from fedmm.utils.hashing import digest, own_random_state

ImageSource = str | PathLike[str] | Image.Image | None
CHUNK_ROWS = 256


class Run:
    """A finished run. Its models load at the first prediction and stay; any thread may ask for one.

    Attributes:
        folder: Where it is stored.
        results: The content of its results.json.
    """

    def __init__(self, folder: str | PathLike[str], *overrides: str, trust_code: bool = False) -> None:
        """It takes the arguments of `load`."""
        trust = any_code if trust_code else imported_code
        self._saved = SavedRun(Path(folder).expanduser(), overrides, serves=True, trust=trust)
        self.folder: Path = self._saved.folder
        self.results: dict[str, Any] = self._saved.results.as_json()

    def predict(
        self,
        image: ImageSource = None,
        text: str | None = None,
        *,
        client: str | int | None = None,
        classes: Sequence[str] | None = None,
        explain: bool = False,
        **inputs: Any,
    ) -> Prediction:
        """Classify an image, a text or both. What is missing is imputed as it was for the run's test rows.

        Args:
            image: A file's path, or a PIL image.
            text: A description of the same thing.
            client: Whose model answers, if the run's clients have their own.
            classes: For a prompt method, the names to choose among in place of the run's.
            explain: For `gaussian` and `linear`, whether to say what the answer went by.
            inputs: For a run on records, any other inputs, by their columns' names. An input of images takes
                one or a list, as does one of texts.

        Raises:
            UserError: If the method reads neither of what is given, or the image does not open.
        """
        row = self._row({"image": image, "text": text, **inputs})
        (prediction,) = self._predict([row], client, classes, explain)
        if prediction:
            return prediction
        raise UserError(
            f"{self.results['method']} has nothing to read. Give {' or '.join(self._saved.task.modalities)}."
        )

    def predict_many(
        self,
        images: Iterable[ImageSource] | None = None,
        texts: Iterable[str | None] | None = None,
        *,
        client: str | int | None = None,
        classes: Sequence[str] | None = None,
        explain: bool = False,
        **inputs: Iterable[Any],
    ) -> list[Prediction | None]:
        """`predict` for many rows, in batches.

        Args:
            images: One for each row, or None where a row has none.
            texts: Likewise.
            client: Whose model answers all the rows.
            classes: As for `predict`.
            explain: Likewise.
            inputs: For a run on records, a list for any other input, by its column's name.

        Returns:
            A prediction for each row, or None for one that has nothing that the method reads.
        """
        given = {
            name: own for name, own in {"image": images, "text": texts, **inputs}.items() if own is not None
        }
        if not given or not all(
            is_list_like(own, allow_sets=False)
            and not hasattr(own, "columns")
            and not isinstance(own, Mapping)
            for own in given.values()
        ):
            raise UserError(
                "Give images, texts or both as lists, with None for a gap. For one row, use predict."
            )
        lists = {name: list(own) for name, own in given.items()}
        if len({*map(len, lists.values())}) > 1:
            counts = " and ".join(
                f"{len(own):,} {name}{'s' * (name in MODALITIES)}" for name, own in lists.items()
            )
            raise UserError(f"There are {counts}. Give one of each for every row, with None for a gap.")
        predictions: list[Prediction | None] = []
        for chunk in chunks(list(enumerate(zip(*lists.values(), strict=True))), CHUNK_ROWS):
            rows = []
            for number, cells in chunk:
                try:
                    rows.append(self._row(dict(zip(lists, cells, strict=True))))
                except UserError as error:
                    raise UserError(f"At index {number}: {error}") from None
            predictions += self._predict(rows, client, classes, explain)
        return predictions

    def _row(self, cells: Mapping[str, Any]) -> Row:
        kinds, values = self._saved.task.kinds, dict[str, Any]()
        takes_lists = self._saved.config.encoders.reading == "whole" and self._saved.task.has_records
        for name, cell in cells.items():
            if name not in kinds:
                if cell is not None:
                    raise UserError(f"The run has no input '{name}'. {suggestion(name, kinds)}")
                continue
            several = cell if takes_lists and isinstance(cell, list | tuple) else [cell]
            if kinds[name] == "image":
                pictures = (_picture(each, stretches=self._saved.settings.rules > 1) for each in several)
                values[name] = together([picture for picture in pictures if picture])
            elif kinds[name] == "text":
                values[name] = texts_in(
                    [_value(each, "text") for each in several], self._saved.settings.legacy
                )
            else:
                values[name] = _value(cell, "field")
        row = Row("", NO_LABEL, {name: values[name] for name in kinds if values.get(name)}, inputs=kinds)
        return replace(
            row,
            id=digest(row.image and row.image.digest, row.texts) if not row.is_record else row.fingerprint,
        )

    def _predict(
        self, rows: list[Row], client: Any, classes: Sequence[str] | None, explain: bool
    ) -> list[Prediction | None]:
        owner = self._saved.client_named(_value(client, "client") or None)
        # Threads take turns here, which also keeps them from changing each other's model.
        with own_random_state(), without_bars():
            return self._saved.predict(rows, owner, classes, explain)


def _value(cell: Any, role: str) -> str:
    try:
        value = value_in(cell, role)
        texts_in(value)
    except BadCell as flaw:
        advice = " For many rows, use predict_many." if role == "text" else ""
        raise UserError(f"{flaw.args[0]}. {flaw.args[1]}{advice}") from None
    return value


def _picture(image: ImageSource, stretches: bool) -> Picture | None:
    if isinstance(image, Image.Image):
        return DecodedPicture("The picture", as_shown(image, stretches))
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
            f"{name:.200} is not a file: the picture {flaw.args[0]}. Give its path, or pass a text as text=. "
            "A record's several pictures go in a list."
        ) from None


def run(
    config: str | PathLike[str] | Mapping[str, Any] = "demo", *overrides: str, trust_code: bool = False
) -> Run:
    """Run an experiment or resume it, as `fedmm train` does.

    Args:
        config: A table, a YAML file, a preset's name, or the settings themselves.
        overrides: Each as `key=value`.
        trust_code: Whether a run's own config.yaml may import classes that could have been sent with it.

    Raises:
        UserError: If the settings or the data cannot be used.
    """
    if isinstance(config, Mapping):
        settings = resolve(config, overrides)
    else:
        settings = load_config([str(config), *overrides], trust_code)
    experiment.train(settings)
    return Run(settings.output, trust_code=trust_code)


def load(folder: str | PathLike[str], *overrides: str, trust_code: bool = False) -> Run:
    """Open a finished run.

    Args:
        folder: Its `output`.
        overrides: Those that `fedmm predict` takes, each as `key=value`.
        trust_code: Whether to import a `module:Class` that it names, which runs that module. A class that
            your program has already imported needs no such leave.

    Raises:
        UserError: If the folder holds no finished run, is damaged, or names code that is not trusted.
    """
    return Run(folder, *overrides, trust_code=trust_code)
