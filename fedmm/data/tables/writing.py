"""Writing a table in which users' text stays text."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.data.tables.reading import text_of
from fedmm.utils.errors import UserError
from fedmm.utils.storage import replacing

Cells = Sequence[Sequence[Any]]  # the first row is the header
# What a spreadsheet would evaluate. A signed number is no formula.
FORMULA = re.compile(r"\s*(?![+-]?[\d.,]+\Z)[=+\-@]")


def check_kind(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise UserError(
            f"{path} is not a kind of table that fedmm writes. End its name in {', '.join(WRITERS)}."
        )


def write_table(path: Path, cells: Cells, plain: bool = False) -> None:
    """A `plain` CSV is for scripts, so it has no byte-order mark."""
    with replacing(path) as draft:
        if plain:
            _delimited(draft, cells, encoding="utf-8")
        else:
            WRITERS[path.suffix.lower()](draft, cells)


def _flat(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else cell


def _delimited(path: Path, cells: Cells, separator: str = ",", encoding: str = "utf-8-sig") -> None:
    with path.open("w", encoding=encoding, newline="") as file:  # without the mark, Excel garbles accents
        # All text is quoted, or a spreadsheet that splits at semicolons could find a formula inside a cell.
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [
                f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
                for cell in map(_flat, row)
            ]
            for row in cells
        )


def _excel(path: Path, cells: Cells) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    page = book.create_sheet("predictions")

    def as_text(value: Any) -> Any:
        cell = WriteOnlyCell(page, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        cell.data_type = "s"
        return cell

    for row in cells:
        page.append([cell if isinstance(cell, int | float | None) else as_text(_flat(cell)) for cell in row])
    book.save(path)


def column_names(header: Sequence[Any]) -> list[str]:
    """Formats that go by name would lose a column whose heading is empty or repeated."""
    return [name if name and name not in header[:n] else f"{name}_{n + 1}" for n, name in enumerate(header)]


def _json_lines(path: Path, cells: Cells) -> None:
    names = column_names(cells[0])
    records = (dict(zip(names, row, strict=True)) for row in cells[1:])
    path.write_text(
        "".join(json.dumps(each, ensure_ascii=False, default=str) + "\n" for each in records), "utf-8"
    )


def _parquet(path: Path, cells: Cells) -> None:
    import pyarrow
    from pyarrow import parquet

    def column(values: Sequence[Any]) -> Any:
        is_mixed = len({type(value) for value in values if value is not None}) > 1
        return pyarrow.array([text_of(_flat(value)) for value in values] if is_mixed else values)

    columns = [column(values) for _, *values in zip(*cells, strict=True)]
    parquet.write_table(pyarrow.table(columns, names=column_names(cells[0])), path)


WRITERS = {
    ".csv": _delimited,
    ".tsv": lambda path, cells: _delimited(path, cells, "\t"),
    ".xlsx": _excel,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
