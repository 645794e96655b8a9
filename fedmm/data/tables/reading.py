"""From a CSV, TSV, Excel, JSON Lines or Parquet file to its header, and the rows below that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from fedmm.data.tables import lines as formats
from fedmm.data.tables.cells import key_of, text_of
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.data.tables.workbooks import Page, formulas_in, open_workbook
from fedmm.utils.errors import UserError, first_few

SEPARATORS = ",;\t|"
UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm", *UNREAD)
TITLE_ROWS = 20  # how far down the header is looked for
IsHeader = Callable[[set[str]], bool]  # given a row's cells, as `key_of` has them
Lines = Callable[[Findings], Iterator[Line]]  # a whole file, from its start


class NoHeader(Exception):
    """It holds the cells of the row that looks most like one."""


@dataclass(frozen=True)
class Sheet:
    source: Lines
    top: Line  # the header, as it was written
    titles: int  # how many rows above it are not blank
    types: Sequence[Any] = ()  # of the columns, if the file declares them
    is_workbook: bool = False

    @cached_property
    def header(self) -> list[str]:
        return [text_of(cell) for cell in self.top.cells]

    @cached_property
    def _keys(self) -> list[str]:
        return _keys(self.top)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, key in enumerate(self._keys):
            places.setdefault(key, []).append(place)
        return places

    def place_of(self, name: str) -> int | None:
        places = self._places.get(key_of(name), [])
        if len(places) > 1:
            raise UserError(f"The table has {len(places)} columns named '{name}'. Rename all but one.")
        return places[0] if places else None

    def lines(self, findings: Findings) -> Iterator[Line]:
        """The rows, blank ones too, each as long as the header. Every call reads the file again."""
        width, named = len(self._keys), max(place for place, key in enumerate(self._keys, 1) if key)
        longer = "More cells than the header has", "Quote a text that holds the separator."
        lengths, padded = set(), []
        for line in self._body(findings):
            number, cells = line
            if not line.is_blank:
                lengths.add(len(cells))
                if any(map(text_of, cells[width:])):
                    findings.error(number, *longer)
                elif len(cells) > width:
                    padded.append(number)
                elif len(cells) < named:
                    findings.error(
                        number, "Fewer cells than the header has", "Keep an empty cell's separator."
                    )
            yield line if len(cells) == width else Line(number, (cells + [None] * width)[:width])
        for number in padded if len(lengths) > 1 else ():  # some programs end every row with a separator
            findings.error(number, *longer)

    def _body(self, findings: Findings) -> Iterator[Line]:
        """Joined files repeat the header. An empty line is a row only inside a table of one column."""
        known, empty = set(self._keys), []
        for line in self.source(findings):
            if line.number <= self.top.number:
                continue
            if len(line.cells) < min(2, len(self._keys)) and line.is_blank:
                empty += [line] * (len(self._keys) == 1)
            elif not self._is_header_again(line, known):
                yield from (*empty, line)
                empty = []
            elif _keys(line) == self._keys:
                findings.notice(line.number, "The header again", "It is left out.")
            else:
                findings.error(line.number, "A second header in another order", "Put its columns in order.")

    def _is_header_again(self, line: Line, known: set[str]) -> bool:
        has_header_row = self.top.number > 0 and len(known) > 1
        return has_header_row and key_of(text_of(line.cells[0])) in known and set(_keys(line)) == known


def _keys(line: Line) -> list[str]:
    return [key_of(text_of(cell)) for cell in line.cells]


def read_sheet(
    path: Path, is_header: IsHeader, encoding: str = "utf-8", sheet: str | None = None, legacy: bool = False
) -> Sheet:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a table.")
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            lines = partial(formats.json_lines, path, encoding, formats.json_headings(path, encoding))
            return _with_header(path, lines, is_header, rows=1)
        case ".xlsx" | ".xlsm":
            return _excel(path, sheet, is_header)
        case ".parquet":
            found = _with_header(path, partial(formats.parquet_lines, path), is_header, rows=1)
            return replace(found, types=formats.parquet_types(path))
        case suffix if suffix in (*UNREAD, ".json"):
            raise UserError(f"fedmm reads no {path.suffix} files. Save {path} as .csv, .xlsx or .jsonl.")
    readings = [partial(formats.delimited, path, encoding, separator, legacy) for separator in SEPARATORS]
    return _first_of(path, readings, is_header)


def _with_header(path: Path, source: Lines, is_header: IsHeader, rows: int = TITLE_ROWS) -> Sheet:
    above: list[list[str]] = []
    for line in islice((line for line in source(Findings(path)) if not line.is_blank), rows):
        if is_header(set(_keys(line))):
            return Sheet(source, line, len(above))
        above.append([text_of(cell) for cell in line.cells if text_of(cell)])
    raise NoHeader(max(above, key=len, default=[]))


def _first_of(path: Path, readings: Sequence[Lines], is_header: IsHeader) -> Sheet:
    """The separator is the one that makes a header of the earliest row."""
    found, misses = [], []
    for source in readings:
        try:
            found.append(_with_header(path, source, is_header))
        except NoHeader as miss:
            misses.append(miss)
    if not found:
        raise max(misses, key=lambda miss: len(miss.args[0]))
    return min(found, key=lambda sheet: (sheet.top.number, -len(sheet.header)))


def _excel(path: Path, wanted: str | None, is_header: IsHeader) -> Sheet:
    book = open_workbook(path)
    pages = {page.title: page for page in book.worksheets}
    if wanted and wanted not in pages:
        raise UserError(f"{path} has no sheet '{wanted}'. Set data.sheet to {first_few(pages, 10)}.")
    found, misses = {}, []
    for title in [wanted] if wanted else pages:
        try:
            page = Page(pages[title])
            found[title] = page, _with_header(path, page.lines, is_header)
        except NoHeader as miss:
            misses.append(miss)
    if len(found) > 1:
        raise UserError(f"{path} has a table on several sheets: {first_few(found, 10)}. Set data.sheet.")
    if not found:
        raise misses[0]
    title, (page, sheet) = found.popitem()
    page.formulas = formulas_in(path, title)
    return replace(sheet, is_workbook=True)
