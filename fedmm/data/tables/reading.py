"""From a CSV, TSV, Excel, JSON Lines or Parquet file to a header and rows, every cell as it was written."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from fedmm.data.tables.findings import Findings
from fedmm.utils.errors import UserError, first_few

SEPARATORS = ",;\t|"
PICTURE_CELL = re.compile(r"\.(jpe?g|png|bmp|gif|tiff?|webp|avif)[,;\t|\n]", re.IGNORECASE)
# With those that are refused by name. A .json file may be a config.
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".ndjson",
    ".parquet",
    ".xlsx",
    ".xlsm",
    ".xls",
    ".xlsb",
    ".ods",
    ".numbers",
)
TITLE_ROWS = 20  # how far down the header is looked for
IsHeader = Callable[[set[str]], bool]  # given a row's cells, as `key_of` has them


class Line(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[Any]


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    lines: list[Line]  # none is empty, and each is as long as the header

    def place_of(self, name: str) -> int | None:
        places = [place for place, heading in enumerate(self.header) if key_of(heading) == key_of(name)]
        if len(places) > 1:
            raise UserError(f"The table has {len(places)} columns named '{name}'. Rename all but one.")
        return places[0] if places else None


class NoHeader(Exception):
    """It holds the cells of the row that looks most like one."""


def key_of(name: str) -> str:
    """What is left of a name without its letter case and its spaces."""
    return "".join(unicodedata.normalize("NFC", name).casefold().split())


def text_of(cell: Any) -> str:
    """Empty only for a cell that is empty or blank."""
    if isinstance(cell, float):  # one empty cell is enough to make floats of a column's whole numbers
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    return "" if cell is None else str(cell).strip()


def read_sheet(
    path: Path, is_header: IsHeader, findings: Findings, encoding: str = "utf-8", sheet: str | None = None
) -> Sheet:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a table.")
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _with_header(_json_lines(_text(path, encoding), findings), is_header, findings, rows=1)
        case ".xlsx" | ".xlsm":
            return _excel(path, sheet, is_header, findings)
        case ".parquet":
            return _with_header(_parquet(path), is_header, findings, rows=1)
        case ".xls" | ".xlsb" | ".ods" | ".numbers" | ".json":
            raise UserError(f"fedmm reads no {path.suffix} files. Save {path} as .csv, .xlsx or .jsonl.")
    return _delimited(_text(path, encoding), is_header, findings)


def _text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text ({error}). Save it as CSV UTF-8, or set data.encoding: "
            "cp1252 for Windows' Western European one, utf-16 for Excel's Unicode text."
        ) from error


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(text_of, line.cells)))


def _keys(line: Line) -> list[str]:
    return [key_of(text_of(cell)) for cell in line.cells]


def _with_header(
    lines: Iterable[Line], is_header: IsHeader, findings: Findings, rows: int = TITLE_ROWS
) -> Sheet:
    filled, above = _filled(lines), []
    for header in islice(filled, rows):
        if is_header(set(_keys(header))):
            break
        above.append([text_of(cell) for cell in header.cells if text_of(cell)])
    else:
        raise NoHeader(max(above, key=len, default=[]))
    keys, width = _keys(header), len(header.cells)
    body = [line for line in filled if key_of(text_of(line.cells[0])) != keys[0] or _keys(line) != keys]
    named = max(place for place, key in enumerate(keys, 1) if key)
    is_even = len({len(line.cells) for line in body}) == 1  # some programs end every row with a separator
    for number, cells in body:
        if any(map(text_of, cells[width:])) or (len(cells) > width and not is_even):
            findings.error(number, "More cells than the header has", "Quote a text that holds the separator.")
        elif len(cells) < named:
            findings.error(number, "Fewer cells than the header has", "Keep the separator of an empty cell.")
    lines = [Line(number, (cells + [None] * width)[:width]) for number, cells in body]
    return Sheet([text_of(cell) for cell in header.cells], lines)


def _delimited(text: str, is_header: IsHeader, findings: Findings) -> Sheet:
    """The separator is the one that makes a header of one of the first rows."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # a long text is refused later, by its row
    candidates = []
    for separator in SEPARATORS:
        first = list(islice(_filled(_records(text, separator, None)), TITLE_ROWS))
        headers = [line for line in first if is_header(set(_keys(line)))]
        candidates.append((bool(headers), max((len(line.cells) for line in headers or first[:3]), default=0)))
    separator = SEPARATORS[candidates.index(max(candidates))]
    return _with_header(_records(text, separator, findings), is_header, findings)


def _records(text: str, separator: str, findings: Findings | None) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=bool(findings))
    while True:
        number = reader.line_num + 1
        try:
            cells = next(reader)
            if findings and any("\n" in cell and PICTURE_CELL.search(cell) for cell in cells):
                findings.error(
                    number, "A quote that runs on into the next rows", 'Close it, or write it as "".'
                )
            yield Line(number, cells)
        except StopIteration:
            return
        except csv.Error:
            if findings:
                findings.error(
                    number, "A quote that does not enclose its whole cell", 'Write an inner one as "".'
                )


def _json_lines(text: str, findings: Findings) -> list[Line]:
    headings: dict[str, str] = {}
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            findings.error(number, "Not a JSON object", "Write one whole object on each line.")
            continue
        records.append(
            (number, {headings.setdefault(key_of(key), key): value for key, value in record.items()})
        )
    header = list(headings.values())
    if not header:
        findings.settle()
    return [
        Line(0, header),
        *(Line(number, [record.get(key) for key in header]) for number, record in records),
    ]


def _parquet(path: Path) -> list[Line]:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file:
            table = parquet.read_table(file)
    except ArrowException as error:
        raise UserError(f"{path} is damaged, or not Parquet ({error}). Save it again.") from error
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [Line(number, list(cells)) for number, cells in enumerate([table.column_names, *rows])]


def _excel(path: Path, wanted: str | None, is_header: IsHeader, findings: Findings) -> Sheet:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is damaged, locked or not a workbook. Save it again as .xlsx.") from error
    if wanted and wanted not in book.sheetnames:
        raise UserError(
            f"{path} has no sheet '{wanted}'. Set data.sheet to {first_few(book.sheetnames, 10)}."
        )
    found, misses = {}, []
    for page in [book[wanted]] if wanted else book.worksheets:
        try:
            found[page.title] = _with_header(_as_shown(page), is_header, findings)
            for cell in (cell for row in page.iter_rows() for cell in row if cell.data_type == "e"):
                findings.notice(cell.row, "An Excel error", "It is read as that text.", cell.value)
        except NoHeader as miss:
            misses.append(miss)
    if len(found) > 1:
        raise UserError(f"{path} has a table on several sheets: {first_few(found, 10)}. Set data.sheet.")
    if not found:
        raise misses[0]
    return found.popitem()[1]


def _as_shown(page: Any) -> Iterator[Line]:
    """A cell merged over several rows belongs to each, and a number keeps the zeros that its format adds."""
    above = {
        (row, span.min_col): page.cell(span.min_row, span.min_col)
        for span in page.merged_cells.ranges
        for row in range(span.min_row + 1, span.max_row + 1)
    }
    for number, row in enumerate(page.iter_rows(), 1):
        cells = (above.get((number, cell.column), cell) for cell in row)
        yield Line(
            number,
            [
                str(cell.value).zfill(len(cell.number_format))
                if type(cell.value) is int and re.fullmatch("00+", cell.number_format)
                else cell.value
                for cell in cells
            ],
        )
