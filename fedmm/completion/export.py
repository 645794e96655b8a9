"""The completed rows as a `datasets` folder that says which values are synthetic, and from what."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from fedmm.completion.outcomes import FILLED, Completion
from fedmm.data.dataset_table import row_features
from fedmm.data.rows import MODALITIES, Row
from fedmm.utils.errors import UserError
from fedmm.utils.storage import write_json

MARKER = "fedmm-export.json"


def check_destination(folder: Path) -> None:
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / MARKER).is_file()):
        raise UserError(f"{folder} exists and is not an earlier export. Give --export a new folder.")


def export(completion: Completion, models: dict[str, Any], folder: Path) -> None:
    """Write for `datasets.load_from_disk`. An earlier export is replaced only once the new one is whole."""
    check_destination(folder)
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

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft") as scratch:  # on the destination's disk

        def records(split: str) -> Iterator[dict[str, Any]]:
            return (_record(completion, client, row) for client, row in by_split[split])

        tables = {
            # Streamed through the disk, since the pictures may not fit in memory. The fingerprint is
            # given so that `datasets` does not serialise every row to compute one.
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
        draft = Path(scratch, "export")
        datasets.DatasetDict(tables).save_to_disk(draft)
        write_json(draft / MARKER, {"completion": completion.summary(), "models": models})
        # Only what an export consists of is replaced: the user may have put notes beside it.
        for split in ("train", "validation", "test"):
            shutil.rmtree(folder / split, ignore_errors=True)
        for part in sorted(draft.iterdir(), key=lambda part: part.name != MARKER):
            part.replace(folder / part.name)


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
