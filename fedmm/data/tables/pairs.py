"""A table's pictures and texts, checked. Training rows, probe sets and rows to predict all come this way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from fedmm.data.dataset_table import join_columns, rows_of
from fedmm.data.images.checking import flaws_of
from fedmm.data.rows import Picture, Row
from fedmm.data.tables.cells import BadCell, composed, key_of
from fedmm.data.tables.columns import Cells, Columns
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.data.tables.picture_paths import PicturePaths
from fedmm.data.tables.reading import NoHeader, Sheet, read_sheet
from fedmm.options import Section
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest


class Reading(Section):
    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    columns: Columns = Columns()
    encoding: str = Field("utf-8", description="Of a CSV, TSV or JSON Lines file.")
    sheet: str | None = Field(None, description="Of a workbook, if several sheets hold a table.")
    bad_images: Literal["error", "gap"] = Field("error", description="A path that is absent or no picture.")

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding. Try utf-8, cp1252 or utf-16") from None
        return encoding


class PairsTable:
    def __init__(
        self,
        path: Path,
        reading: Reading,
        all_of: Sequence[str] = (),
        one_of: Sequence[str] = (),
        legacy: bool = False,
    ) -> None:
        """The header is the first row with the columns for `all_of` these roles, and `one_of` those."""
        self.path, self.reading, self.legacy, self.findings = path, reading, legacy, Findings(path)
        self._paths = PicturePaths(path.parent)
        self._files: dict[str, Path | None] = {}  # of the pictures that are bad, or spelt otherwise
        self._uses: Counter[str] = Counter()
        needed, choices = (
            [getattr(reading.columns, role) or role for role in roles] for roles in (all_of, one_of)
        )

        def is_header(keys: set[str]) -> bool:
            return {*map(key_of, needed)} <= keys and (not choices or bool({*map(key_of, choices)} & keys))

        try:
            self.sheet: Sheet = read_sheet(path, is_header, reading.encoding, reading.sheet, legacy)
        except NoHeader as miss:
            either = " or ".join(f"'{name}'" for name in choices)
            wanted = " and ".join(filter(None, [*(f"'{name}'" for name in needed), either]))
            raise UserError(
                f"{path} has no header with the columns {wanted}. "
                f"It has: {first_few((repr(cell[:40]) for cell in miss.args[0]), 12) or 'nothing'}. "
                "Name its columns in data.columns, such as data.columns.image=photo."
            ) from None

    def place_of(self, role: str) -> int | None:
        name = getattr(self.reading.columns, role)
        return None if name is None else self.sheet.place_of(name)

    def filled_lines(self) -> list[Line]:
        return [line for line in self.sheet.lines(self.findings) if not line.is_blank]

    def cells(self, lines: Sequence[Line]) -> Cells:
        def raw(role: str) -> Iterator[Any]:
            place = self.place_of(role)
            return (None if place is None else line.cells[place] for line in lines)

        return Cells([line.number for line in lines], raw, self.findings, self.legacy)

    def check_pictures(self, cells: Cells, with_looks: bool = True) -> None:
        """Before `columns` or `rows`, which take a bad picture as a gap."""
        names, files, flaws = _picture_names(cells), {}, {}
        for name in filter(None, dict.fromkeys(names)):
            try:
                files[name] = self._paths.find(name)
            except BadCell as flaw:
                flaws[name] = flaw.args
        found = zip(files, flaws_of([*map(Picture.from_file, files.values())], with_looks), strict=True)
        flaws |= {name: (flaw, "Replace the file") for name, flaw in found if flaw}
        self._files |= {name: file for name, file in files.items() if file != self.path.parent / name}
        self._files |= dict.fromkeys(flaws)
        for place, name in zip(cells.places, names, strict=True):
            if name in flaws:
                cause, remedy = flaws[name]
                if self.reading.bad_images == "gap":
                    self.findings.notice(place, f"The picture {cause}", "That is taken as a gap.", name)
                else:
                    remedy += ", or set data.bad_images=gap to treat it as a gap."
                    self.findings.error(place, f"The picture {cause}", remedy, name)

    def rows(self, cells: Cells) -> list[Row]:
        """Unlabelled, and one for each line."""
        return rows_of(join_columns(self.columns(cells), []))

    def columns(self, cells: Cells) -> dict[str, list[Any]]:
        """For `join_columns`. Ids come from the content, so a title or an empty row changes no draw."""
        names = _picture_names(replace(cells, findings=Findings(self.path)))  # they have been checked
        columns: dict[str, list[Any]] = {"id": [], "image": [], "texts": cells.texts()}
        for name, texts in zip(names, columns["texts"], strict=True):
            file = self._files.get(name, self.path.parent / name) if name else None
            stem = (name if self.legacy else composed(name)) or f"text-{digest(texts)[:12]}"
            self._uses[stem] += 1
            columns["id"].append(f"{stem}#{self._uses[stem]}")
            columns["image"].append(file and {"path": str(file)})
        return columns


def _picture_names(cells: Cells) -> list[str]:
    return [name.replace("\\", "/") for name in cells.values("image")]


def read_probe(path: Path) -> list[Row]:
    """Unlabelled rows, each with an image and a text."""
    table = PairsTable(path, Reading(), all_of=("image", "text"))
    cells = table.cells(table.filled_lines())
    table.check_pictures(cells)
    rows = table.rows(cells)
    for place, row in zip(cells.places, rows, strict=True):
        if row.gaps():
            table.findings.error(place, "A gap", "Every row of a probe set needs an image and a text.")
    table.findings.settle()
    return rows
