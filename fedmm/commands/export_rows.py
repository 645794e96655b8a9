"""The completed rows as a `datasets` folder that says which values are synthetic, and from what."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets

from fedmm.completion.outcomes import FILLED, Completion
from fedmm.config.schema import Config
from fedmm.data.dataset_table import row_features
from fedmm.data.rows import MODALITIES, Row
from fedmm.runs.outputs import Output
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import make_folder, make_private_folder, private_mode
from fedmm.utils.storage import read_json, write_json

MARKER = "fedmm-export.json"
SPLITS = ("train", "validation", "test")
SPLIT_FILES = ("data-?????-of-?????.arrow", "dataset_info.json", "state.json")  # what `datasets` writes


def export_output(config: Config, folder: Path) -> Output:
    """An earlier export of the same dataset may be replaced."""

    def objection() -> str | None:
        try:
            earlier = read_json(folder / MARKER).get("dataset")
        except (OSError, UserError):
            return "exists and is not an earlier export"
        return None if earlier in (None, _dataset_key(config)) else "holds an export of another dataset"

    # `datasets` takes a whole folder, so one that has anything else is not begun on.
    return Output(folder, "--export", objection, [MARKER, *(path.name for path in folder.glob("[!.]*"))])


def _dataset_key(config: Config) -> str:
    return digest(config.data.name, str(getattr(config.data, "root", "")))


def export(config: Config, completion: Completion, models: dict[str, Any], folder: Path) -> None:
    rows = [row for *_, row in completion.after.located_rows()]
    if any(row.is_record or len(row.pictures) > 1 for row in rows):
        raise UserError(
            "An export holds one image and one text a row, and these rows have more. Leave --export out."
        )
    """Write for `datasets.load_from_disk`. An earlier export is replaced only once the new one is whole."""
    output = export_output(config, folder)
    output.require_free()
    make_private_folder(folder)
    # The draft is on the destination's disk.
    with output.claimed(), tempfile.TemporaryDirectory(dir=folder, prefix=".draft") as scratch:
        draft = Path(scratch, "export")
        _tables(completion, scratch).save_to_disk(draft)
        about = {"dataset": _dataset_key(config), "completion": completion.summary(), "models": models}
        write_json(draft / MARKER, about, private_mode(folder))
        _move_in(draft, folder)


def _move_in(draft: Path, folder: Path) -> None:
    """Only the files that an export consists of are replaced: the user may have put others among them."""
    (draft / MARKER).replace(folder / MARKER)
    for split in SPLITS:
        for pattern in SPLIT_FILES:
            for file in (folder / split).glob(pattern):
                file.unlink()
        with suppress(OSError):  # unless it is empty
            (folder / split).rmdir()
    for file in [path for path in draft.rglob("*") if path.is_file()]:
        place = folder / file.relative_to(draft)
        make_folder(place.parent, private_mode(folder))
        file.chmod(private_mode(folder))
        file.replace(place)


def _tables(completion: Completion, scratch: str) -> datasets.DatasetDict:
    features = datasets.Features(
        **row_features(completion.after.class_names),
        client=datasets.Value("int64"),
        **{f"{modality}_synthetic": datasets.Value("bool") for modality in MODALITIES},
        **{f"{m}_{column}": datasets.Value("string") for m in MODALITIES for column in ("origin", "source")},
    )
    if completion.after.test[0].labels is not None:
        features["label"] = datasets.List(features["label"])
    by_split = defaultdict(list)
    for split, client, row in completion.after.located_rows():
        by_split[split].append((client, row))

    def records(split: str) -> Iterator[dict[str, Any]]:
        return (_record(completion, client, row) for client, row in by_split[split])

    # They are streamed through the disk, since the images may not fit in memory. The fingerprint is given so
    # that `datasets` does not serialise every row to compute one.
    tables = {
        split: datasets.Dataset.from_generator(
            records,
            features,
            scratch,
            gen_kwargs={"split": split},
            split=split,
            writer_batch_size=64,
            fingerprint=split,
        )
        for split in by_split
    }
    return datasets.DatasetDict(tables)


def _record(completion: Completion, client: int | None, row: Row) -> dict[str, Any]:
    record = {
        "id": row.id,
        "image": {"bytes": row.picture.read(), "path": None} if row.is_available("image") else None,
        "texts": list(row.texts) if row.is_available("text") else None,
        "label": row.label if row.labels is None else list(row.labels),
        "client": client,
    }
    outcome = completion.outcomes.get(row.id)
    for modality in MODALITIES:
        synthetic, origin, source = False, "original", None
        if not row.is_observed(modality):
            synthetic = outcome is not None and outcome.status in FILLED
            origin = completion.generators[modality] if synthetic else "missing"
            source = outcome.fill.source if outcome and synthetic else None
        record |= {
            f"{modality}_synthetic": synthetic,
            f"{modality}_origin": origin,
            f"{modality}_source": source,
        }
    return record
