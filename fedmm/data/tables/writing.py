"""Writing a table row by row. A cell comes out as it went in, or a notice says how it differs."""

import csv
import json
import math
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from fedmm.data.tables.cells import HALF_CHARACTER
from fedmm.data.tables.findings import Findings
from fedmm.utils.errors import UserError
from fedmm.utils.permissions import ORDINARY
from fedmm.utils.storage import replacing

Cells = Iterable[Sequence[Any]]  # the first row is the header; Parquet goes through them twice
Tell = Callable[[str, str], None]  # what a cell was, and what became of it
# What a spreadsheet would evaluate. A signed number is no formula.
FORMULA = re.compile(r"\s*(?![+-]?[\d.,]+\Z)[=+\-@]")
NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]")
EXCEL_ROWS, EXCEL_CHARACTERS, EXCEL_DIGITS = 1_048_576, 32_767, 15
MOST_SHAPES = 100  # of the cells in one Parquet column
AS_TEXT = "This format has no such cell, so it is written as text."


def check_kind(path: Path, rows: int = 0) -> None:
    if path.suffix.lower() not in (kinds := (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")):
        raise UserError(
            f"{path} is not a kind of table that fedmm writes. End its name in {', '.join(kinds)}."
        )
    if path.suffix.lower() == ".xlsx" and rows >= EXCEL_ROWS:
        raise UserError(f"Excel cannot hold {rows:,} rows. End the name of {path} in .csv or .parquet.")


def write_table(
    path: Path, cells: Cells, plain: bool = False, types: Sequence[Any] = (), mode: int = ORDINARY
) -> None:
    """A `plain` CSV is for scripts, so it has no byte-order mark. `types` are the first columns'."""
    findings = Findings(path)

    def converted(convert: Callable[[Any, Tell], Any]) -> Iterator[list[Any]]:
        def tell(cause: str, outcome: str) -> None:
            findings.notice(number, cause, outcome)

        for number, row in enumerate(cells, 1):  # noqa: B007  # `tell` reads it
            yield [convert(cell, tell) for cell in row]

    with replacing(path, mode) as draft:
        match path.suffix.lower():
            case ".xlsx":
                _excel(draft, converted(_for_excel))
            case ".jsonl":
                _json_lines(draft, converted(_for_json))
            case ".parquet":
                _parquet(draft, cells, types, findings)
            case suffix:
                # Without the mark, Excel garbles accents.
                with draft.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
                    # All text is quoted, or a spreadsheet that splits at semicolons could find a formula.
                    style: dict[str, Any] = {
                        "delimiter": ",\t"[suffix == ".tsv"],
                        "quoting": csv.QUOTE_NONNUMERIC,
                    }
                    csv.writer(file, **style).writerows(converted(_for_csv))
    if not plain:
        findings.settle()


def column_names(header: Sequence[Any]) -> list[str]:
    """Formats that go by name would lose a column whose heading is empty or repeated."""
    names: dict[str, None] = {}
    for number, heading in enumerate(header, 1):
        name = "" if heading is None else str(heading)
        while not name or name in names or (name != heading and name in header):
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _spelt(cell: Any) -> str:
    return b64encode(cell).decode() if isinstance(cell, bytes) else str(cell)


def _text(cell: Any, tell: Tell) -> str:
    if isinstance(cell, list | dict):
        tell("A list or an object", "It is written as JSON text.")
        cell = json.dumps(cell, ensure_ascii=False, default=_spelt)
    elif isinstance(cell, bytes):
        tell("Bytes", "They are written as Base64 text.")
    text = _spelt(cell)
    if not text.isascii() and HALF_CHARACTER.search(text):
        tell("Half of a character", "It is written as \ufffd.")
        return HALF_CHARACTER.sub("\ufffd", text)
    return text


def _for_csv(cell: Any, tell: Tell) -> Any:
    if cell is None or isinstance(cell, int | float | Decimal):
        return None if _is_nan(cell) else cell
    if FORMULA.match(text := _text(cell, tell)):
        tell(
            "Text that a spreadsheet would run as a formula", "It gets a leading '. Other formats need none."
        )
        return f"'{text}"
    return text


def _for_json(cell: Any, tell: Tell) -> Any:
    if isinstance(cell, dict):
        return {key: _for_json(value, tell) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_for_json(value, tell) for value in cell]
    if cell is None or isinstance(cell, str | int) or (isinstance(cell, float) and not math.isinf(cell)):
        return None if _is_nan(cell) else cell
    if not isinstance(cell, bytes):
        tell("A date, a decimal or an infinity", AS_TEXT)
    return _text(cell, tell)


def _json_lines(path: Path, rows: Iterator[list[Any]]) -> None:
    names = column_names(next(rows))
    # Half a character is then written as JSON's own escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(
            json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
        )


def _for_excel(cell: Any, tell: Tell) -> Any:
    if cell is None or _is_nan(cell):
        return None
    if isinstance(cell, int | float | Decimal):
        if (
            math.isfinite(cell)
            if isinstance(cell, float)
            else len(Decimal(cell).as_tuple().digits) <= EXCEL_DIGITS
        ):
            return cell
        tell("A number that Excel would round", "It is written as text.")
    elif isinstance(cell, date | time | timedelta):
        finer = (
            getattr(cell, unit + plural, 0) % 1000
            for unit in ("microsecond", "nanosecond")
            for plural in ("", "s")
        )
        is_exact = not getattr(cell, "tzinfo", None) and not any(finer)
        if is_exact and getattr(cell, "year", 1901) > 1900:
            return cell
        tell("A time with a zone or microseconds, or before 1901", AS_TEXT)
    text = _text(cell, tell)
    if NOT_IN_XML.search(text):
        tell("A control character", "Excel cannot hold it, so it is written as a space.")
    if len(text) > EXCEL_CHARACTERS:
        tell(f"A text of over {EXCEL_CHARACTERS:,} characters", "Excel holds no more, so it is cut.")
    return NOT_IN_XML.sub(" ", text)


def _excel(path: Path, rows: Iterator[list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    page = book.create_sheet("predictions")

    def typed(value: Any) -> Any:
        """openpyxl would take some texts for formulas, and drop a float's last digit."""
        if not isinstance(value, str | float):
            return value
        cell = WriteOnlyCell(page, str(value))
        cell.data_type = "s" if isinstance(value, str) else "n"
        return cell

    for row in rows:
        page.append([*map(typed, row)])
    book.save(path)


def _shape(cell: Any) -> Any:
    """Cells of one shape fit the same Arrow types."""
    if isinstance(cell, dict):
        return tuple((key, _shape(value)) for key, value in cell.items())
    if isinstance(cell, list):
        return frozenset(map(_shape, cell))
    if isinstance(cell, str):
        return str, not cell.isascii() and bool(HALF_CHARACTER.search(cell))
    if type(cell) is int:
        return int, cell < 0, cell.bit_length() > 53, cell.bit_length() > 63
    return type(cell), _is_nan(cell)


def _is_same(stored: Any, given: Any) -> bool:
    if isinstance(given, dict):
        return stored.keys() == given.keys() and all(_is_same(stored[key], given[key]) for key in given)
    if isinstance(given, list):
        return all(map(_is_same, stored, given))
    return _is_nan(given) or (stored == given and isinstance(stored, bool) == isinstance(given, bool))


def _type_for(examples: list[Any]) -> Any:
    """The Arrow type that holds all these as they are, if there is one."""
    kinds = {float if type(each) is int else type(each) for each in examples if each is not None}
    if len(kinds) > 1 or len(examples) > MOST_SHAPES:
        return None
    try:
        array = pyarrow.array(examples)
        parquet.write_table(pyarrow.table([array], ["trial"]), pyarrow.BufferOutputStream())
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return None
    pairs = zip(array.to_pylist(), examples, strict=True)
    return array.type if all(_is_same(*pair) for pair in pairs) else None


def _parquet(path: Path, cells: Cells, declared: Sequence[Any], findings: Findings) -> None:
    rows = iter(cells)
    names = [_text(name, lambda *_: None) for name in column_names(next(rows))]
    examples: list[dict[Any, Any]] = [{} for _ in names[len(declared) :]]
    for row in rows:
        for own, cell in zip(examples, row[len(declared) :], strict=True):
            if len(own) <= MOST_SHAPES:
                own.setdefault(_shape(cell), cell)
    types = [*declared, *(_type_for(list(own.values())) for own in examples)]
    schema = pyarrow.schema(
        [(name, pyarrow.string() if kind is None else kind) for name, kind in zip(names, types, strict=True)]
    )

    def text(cell: Any, number: int, name: str) -> str | None:
        if cell is not None and not isinstance(cell, str):
            findings.notice(number, f"A value that fits no one type with the rest of '{name}'", AS_TEXT)
        return cell if cell is None else _text(cell, lambda *told: findings.notice(number, *told))

    numbered = enumerate(islice(cells, 1, None), 1)
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(numbered, 8192)):
            columns = [
                [text(row[place], number, name) if kind is None else row[place] for number, row in batch]
                for place, (name, kind) in enumerate(zip(names, types, strict=True))
            ]
            writer.write_table(pyarrow.table(columns, schema=schema))
