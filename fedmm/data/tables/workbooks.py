"""An Excel workbook's cells, as Excel shows them."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.utils.errors import UserError

FORMULA = re.compile(rb"<(\w+:)?f[ >]")


def open_workbook(path: Path, values: bool = True) -> Any:
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles and extensions
            return load_workbook(content, data_only=values)
    except Exception as error:  # its zip, XML and style readers share no base class
        raise UserError(f"{path} is damaged, locked or not a workbook. Save it again as .xlsx.") from error


def filled_cells(page: Any) -> dict[tuple[int, int], Any]:
    """By row and column. `iter_rows` would make a cell for every place up to the last formatted one."""
    return {place: cell for place, cell in page._cells.items() if cell.value is not None}


def formulas_in(path: Path, title: str) -> list[tuple[int, int]]:
    with ZipFile(path) as archive:
        if not any(FORMULA.search(archive.read(name)) for name in archive.namelist() if "sheets/" in name):
            return []
    cells = filled_cells(open_workbook(path, values=False)[title])
    return [place for place, cell in cells.items() if cell.data_type == "f"]


class Page:
    def __init__(self, page: Any) -> None:
        self.cells, self.all_cells = filled_cells(page), page._cells
        for span in page.merged_cells.ranges:  # a cell merged over several rows belongs to each
            if top := self.cells.get((span.min_row, span.min_col)):
                self.cells |= {(row, span.min_col): top for row in range(span.min_row, span.max_row + 1)}
        self.formulas: list[tuple[int, int]] = []

    def lines(self, findings: Findings) -> Iterator[Line]:
        for place in self.formulas:
            if place not in self.cells and self.all_cells[place].data_type == "n":
                outcome = "It is read as blank. Open the workbook in Excel and save it."
                findings.notice(place[0], "A formula with no saved value", outcome)
        columns = sorted({column for _, column in self.cells})
        rows: dict[int, dict[int, Any]] = defaultdict(dict)
        for (row, column), cell in self.cells.items():
            rows[row][column] = _as_shown(cell)
            if cell.data_type == "e":
                findings.notice(row, "An Excel error", "It is read as that text.", cell.value)
        for number in range(1, max(rows, default=0) + 1):
            yield Line(number, [*map(rows.get(number, {}).get, columns)])


def _as_shown(cell: Any) -> Any:
    """A number keeps the zeros that its format adds."""
    is_padded = type(cell.value) is int and re.fullmatch("00+", cell.number_format)
    return str(cell.value).zfill(len(cell.number_format)) if is_padded else cell.value


def additions_to(path: Path) -> str | None:
    """What a workbook has besides one sheet of plain values."""
    book = open_workbook(path, values=False)
    if len(book.sheetnames) > 1:
        return f"several sheets ({', '.join(book.sheetnames)})"
    if any(cell.data_type == "f" for cell in filled_cells(book.worksheets[0]).values()):
        return "formulas"
    with ZipFile(path) as archive:
        is_drawn_on = any(re.search("comments|drawings|pivot", name, re.I) for name in archive.namelist())
    return "comments, charts or pictures" if is_drawn_on else None
