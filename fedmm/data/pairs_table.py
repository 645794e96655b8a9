"""Reading a table of unlabelled image-text pairs."""

import csv
from pathlib import Path
from typing import Any

import pandas

from fedmm.data.rows import MODALITIES, NO_LABEL, Picture, Row
from fedmm.errors import UserError, first_few


def read_pairs(path: Path) -> list[Row]:
    """Rows from the columns `image` (a path, relative to the table) and `text`."""
    table = _read_cells(path).rename(columns=lambda name: str(name).strip().lower())
    if any(list(table.columns).count(column) != 1 for column in MODALITIES):
        raise UserError(
            f"The first row of {path} must name the columns 'image' and 'text', once each. "
            f"It has: {first_few(table.columns, 6)}."
        )
    rows = []
    for line, (image, text) in enumerate(table[list(MODALITIES)].fillna("").astype(str).to_numpy(), 2):
        image, text = image.strip(), text.strip()
        if not image and not text:
            continue
        if not text or not (path.parent / image).is_file():
            cause = f"'{image}' is not a file beside it" if text else "the text is empty"
            raise UserError(f"{path}, row {line}: {cause}. Every row needs an image and a text.")
        rows.append(Row(f"{path.name}:{line}", NO_LABEL, Picture.from_file(path.parent / image), (text,)))
    return rows


def _read_cells(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".parquet":
            return pandas.read_parquet(path)
        cells = pandas.read_csv(
            path,
            header=None,  # with a header, pandas would shift the columns of rows that have a cell too many
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            dtype=str,
            keep_default_na=False,
        )
        return cells[1:].set_axis(cells.iloc[0], axis=1)
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Save it as Parquet, or as UTF-8 CSV with the header on top."
        ) from error
