"""The lines of a CSV, JSON Lines or Parquet file, one at a time, with every cell as it was written."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import ArrowException, parquet

from fedmm.data.images.decoding import PICTURE
from fedmm.data.tables.cells import key_of, text_of
from fedmm.data.tables.findings import Findings
from fedmm.utils.errors import UserError

DEEPEST = 50


class Line(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[Any]

    @property
    def is_blank(self) -> bool:
        return not any(map(text_of, self.cells))


def _text_lines(path: Path, encoding: str, newline: str | None) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding=encoding, newline=newline) as file:
            yield from enumerate(file, 1)
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({error}). Save it as CSV UTF-8, or set data.encoding: "
            "cp1252 for Windows' Western European one, utf-16 for Excel's Unicode text."
        ) from error


def delimited(path: Path, encoding: str, separator: str, legacy: bool, findings: Findings) -> Iterator[Line]:
    csv.field_size_limit(2**31 - 1)  # a long text is refused later, by its row
    # A cell keeps its leading spaces, unless the row has some before a quote, as in: a, "b, c"
    spaced_quote = re.compile(r'(?:(?:"(?:[^"]|"")*+"|[^"#]*+)#)*+ +"'.replace("#", re.escape(separator)))
    lines = _text_lines(path, encoding, None if legacy else "")
    for number, marked in lines:
        first = marked.removeprefix("\ufeff")  # joined files have one each
        source, is_spaced = chain([first], (text for _, text in lines)), bool(spaced_quote.match(first))
        try:
            cells = next(csv.reader(source, delimiter=separator, skipinitialspace=is_spaced, strict=True))
        except csv.Error:
            findings.error(
                number, "A quote that does not enclose its whole cell", 'Write an inner one as "".'
            )
            continue
        if '"' in first and _has_swallowed_rows(cells, separator):
            findings.error(number, "A quote that runs on into the next rows", 'Close it, or write it as "".')
        yield Line(number, cells)


def _has_swallowed_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell holds the rest of its own row, a picture's path, and the start of a later row."""
    for place, cell in enumerate(cells):
        first, *later = cell.splitlines() or [""]
        if later and first.count(separator) >= len(cells) - 1 - place and later[-1].count(separator) >= place:
            parts = (
                part.strip() for line in (first, *later) for part in line.split(separator)[line is first :]
            )
            if any(map(PICTURE.fullmatch, parts)):
                return True
    return False


def _number(text: str) -> float | Decimal:
    """With more digits than a float has, it must not be rounded."""
    return Decimal(text) if len(text) > 18 and len(Decimal(text).as_tuple().digits) > 17 else float(text)


def _is_deeper(value: Any, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 0 or any(_is_deeper(each, depth - 1) for each in inner)


def _objects(path: Path, encoding: str, findings: Findings) -> Iterator[tuple[int, dict[str, Any]]]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return record

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=_number)
    for number, marked in _text_lines(path, encoding, None):
        if text := marked.removeprefix("\ufeff").strip():
            try:
                record = decoder.decode(text)
            except (ValueError, RecursionError):
                record = None
            if text.count("[") + text.count("{") > DEEPEST and _is_deeper(record, DEEPEST):
                findings.error(number, f"A value nested over {DEEPEST} deep", "Flatten it.")
            elif isinstance(record, dict):
                yield number, record
            else:
                findings.error(number, "Not a JSON object", "Write one on each line, with no key twice.")


def json_headings(path: Path, encoding: str) -> dict[str, str]:
    """Each key's column. Spellings of one key share a column, unless some object has both."""
    findings = Findings(path)
    layouts = dict.fromkeys(tuple(record) for _, record in _objects(path, encoding, findings))
    if not any(layouts):
        findings.settle()
    rivals = {key for keys in layouts for key, count in Counter(map(key_of, keys)).items() if count > 1}
    first: dict[str, str] = {}
    return {
        key: key if key_of(key) in rivals else first.setdefault(key_of(key), key) for key in chain(*layouts)
    }


def json_lines(path: Path, encoding: str, headings: dict[str, str], findings: Findings) -> Iterator[Line]:
    header = list(dict.fromkeys(headings.values()))
    yield Line(0, header)
    for number, record in _objects(path, encoding, findings):
        cells = {headings[key]: value for key, value in record.items()}
        yield Line(number, [cells.get(heading) for heading in header])


def parquet_types(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return parquet.read_schema(file).types


def parquet_lines(path: Path, findings: Findings) -> Iterator[Line]:
    try:
        with path.open("rb") as file:
            table = parquet.ParquetFile(file)
            yield Line(0, table.schema_arrow.names)
            columns = ([each.to_pylist() for each in batch.columns] for batch in table.iter_batches(1024))
            rows = (row for batch in columns for row in zip(*batch, strict=True))
            yield from (Line(number, list(cells)) for number, cells in enumerate(rows, 1))
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged, or not Parquet ({error}). Save it again.") from error
