"""A table's pictures and texts, checked. Training rows, probe sets and rows to predict all come this way."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from fedmm.data.fields import plain_value
from fedmm.data.images.checking import flaws_of
from fedmm.data.images.dicom import is_dicom_file
from fedmm.data.rows import (
    MODALITIES,
    NO_LABEL,
    USUAL_INPUTS,
    InputKind,
    Inputs,
    Picture,
    Row,
    are_usual,
    together,
)
from fedmm.data.tables.cells import BadCell, composed, key_of, pictures_in, texts_in, value_in
from fedmm.data.tables.columns import FLAG, INPUT, Cells, Columns
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.data.tables.picture_paths import PicturePaths
from fedmm.data.tables.reading import NoHeader, Sheet, read_sheet
from fedmm.options import Location, Section
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest


class Reading(Section):
    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    columns: Columns = Columns()
    image_root: Location | None = Field(
        None, description="Where pictures' paths start; or the table's folder."
    )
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


class NoColumns(UserError):
    """A table that opens, but lacks the columns that are asked for."""


class PairsTable:
    def __init__(
        self,
        path: Path,
        reading: Reading,
        all_of: Sequence[str] = (),
        inputs: Inputs | None = None,
        legacy: bool = False,
        rules: int = 2,
        former_root: Path | None = None,
    ) -> None:
        """The header is the first row with the columns for `all_of` these roles, and for one of the inputs.

        `inputs` are those of a run or a plan. Without them, they are those of `reading` that the table has.
        `former_root` is that run's data.image_root.
        """
        self.path, self.reading, self.legacy, self.findings = path, reading, legacy, Findings(path)
        self.has_new_rules = rules > 1 and not legacy
        # Under the first rules, a picture that was taken as a gap stays one.
        self._searches = self.has_new_rules or reading.bad_images == "error"
        if reading.image_root and not reading.image_root.is_dir():
            raise UserError(f"data.image_root is {reading.image_root}, which is not a folder.")
        self._paths = PicturePaths(
            reading.image_root or path.parent, self._searches, None if reading.image_root else former_root
        )
        self._files: dict[str, Path | None] = {}  # of the pictures that are bad, or spelt otherwise
        self._uses: Counter[str] = Counter()
        self._told: set[Path] = set()
        self._headings = reading.columns.headings
        if inputs and (others := [name for name in self._headings if name not in {*inputs, *USUAL_INPUTS}]):
            raise UserError(
                f"The model has no input {first_few(others)}. Its inputs are {first_few(inputs, 12)}, "
                "so give the columns those names."
            )
        needed = [heading for role, heading in reading.columns.named() if role in all_of]
        choices = [self._headings.get(name, name) for name in inputs or self._headings]

        def is_header(keys: set[str]) -> bool:
            return {*map(key_of, needed)} <= keys and bool({*map(key_of, choices)} & keys)

        try:
            self.sheet: Sheet = read_sheet(path, is_header, reading.encoding, reading.sheet, legacy)
        except NoHeader as miss:
            either = " or ".join(f"'{name}'" for name in choices)
            wanted = " and ".join(filter(None, [first_few((f"'{name}'" for name in needed), 20), either]))
            raise NoColumns(
                f"{path} has no header with the columns {wanted}. "
                f"It has: {first_few((repr(cell[:40]) for cell in miss.args[0]), 12) or 'nothing'}. "
                "Name its columns in data.columns, such as data.columns.image=photo."
            ) from None
        if inputs is None:
            is_absent = {
                name
                for name in MODALITIES
                if self._headings.get(name) == name and self.place_of(name) is None
            }
            inputs = {name: kind for name, kind in reading.columns.kinds.items() if name not in is_absent}
        self.inputs = USUAL_INPUTS if are_usual(inputs) else inputs

    def place_of(self, role: str) -> int | None:
        """`role` is one of `Columns`, an input's name after INPUT, or a heading after FLAG."""
        if role.startswith(FLAG):
            return self.sheet.place_of(role.removeprefix(FLAG))
        is_input = role.startswith(INPUT) or role in MODALITIES
        name = (
            self._headings.get(role.removeprefix(INPUT)) if is_input else getattr(self.reading.columns, role)
        )
        return None if name is None else self.sheet.place_of(name)

    def use(self, role: str, heading: str) -> None:
        """Read a column as the group or the split, though the settings do not name it."""
        columns = self.reading.columns.model_copy(update={role: heading})
        self.reading = self.reading.model_copy(update={"columns": columns})

    def unread(self, lines: Sequence[Line]) -> dict[str, list[Any]]:
        """The cells of the columns that no setting names, by heading."""
        columns = self.reading.columns
        named = {key_of(heading) for _, heading in columns.named()} | {*map(key_of, columns.ignore)}
        return {
            heading: [line.cells[place] for line in lines]
            for place, heading in enumerate(self.sheet.header)
            if heading and key_of(heading) not in named
        }

    def filled_lines(self) -> list[Line]:
        return [line for line in self.sheet.lines(self.findings) if not line.is_blank]

    def cells(self, lines: Sequence[Line]) -> Cells:
        def raw(role: str) -> Iterator[Any]:
            place = self.place_of(role)
            return (None if place is None else line.cells[place] for line in lines)

        return Cells([line.number for line in lines], raw, self.findings, self.legacy, self.has_new_rules)

    def check_pictures(self, cells: Cells, with_looks: bool = True) -> None:
        """Before `rows`, which takes a bad picture as a gap."""
        columns = [self._cells_of(name, cells) for name, kind in self.inputs.items() if kind == "image"]
        named = [
            (place, name)
            for own in columns
            for place, cell in zip(cells.places, own, strict=True)
            for name in cell
        ]
        files, flaws = {}, {}
        for name in dict.fromkeys(name for _, name in named):
            try:
                files[name] = self._paths.find(name)
            except BadCell as flaw:
                flaws[name] = flaw.args
        found = zip(files, flaws_of([*map(Picture.from_file, files.values())], with_looks), strict=True)
        flaws |= {name: (flaw, "Replace the file") for name, flaw in found if flaw}
        if getattr(self.reading, "rules", 2) == 1 and self.reading.bad_images == "gap":  # as it was trained
            unread = ("is a DICOM file, which data.rules=1 does not read", "")
            flaws |= {name: unread for name, file in files.items() if is_dicom_file(file)}
        self._files |= {name: file for name, file in files.items() if file != self._paths.folder / name}
        self._files |= dict.fromkeys(flaws)
        self._tell_of_found(files)
        for place, name in named:
            if name in flaws:
                cause, remedy = flaws[name]
                if self.reading.bad_images == "gap":
                    self.findings.notice(place, f"The picture {cause}", "That is taken as a gap.", name)
                else:
                    remedy += ", or set data.bad_images=gap to treat it as a gap."
                    self.findings.error(place, f"The picture {cause}", remedy, name)

    def _tell_of_found(self, files: dict[str, Path]) -> None:
        """Once for each folder, so that a mask or a thumbnail is not read in a picture's place unseen."""
        for name, file in files.items():
            is_elsewhere = composed(str(file.parent)) != composed(str((self._paths.folder / name).parent))
            if is_elsewhere and name[0] != "~" and file.parent not in self._told and len(self._told) < 3:
                self._told.add(file.parent)
                say(f"{self.path.name}: pictures such as '{name}' are read from {file.parent}.")

    def _cells_of(self, name: str, cells: Cells) -> list[Any]:
        """An input's column: the names of each row's pictures, its texts, or its field's value."""
        meanings: dict[InputKind, Callable[[Any], Any]] = {
            "image": lambda cell: pictures_in(cells.listed(cell), self._is_one_picture),
            "text": lambda cell: texts_in(cells.listed(cell), self.legacy),
            "field": lambda cell: value_in(cell, "field"),
        }
        return cells.of_input(name, meanings[self.inputs[name]])

    def has_picture(self, name: str) -> bool:
        try:
            return self._paths.find(name).is_file()
        except BadCell:
            return False

    def _is_one_picture(self, name: str) -> bool:
        return not self._searches or self._paths.is_one(name)

    def rows(self, cells: Cells) -> list[Row]:
        """One for each line, with no label. Ids come from the content, so an empty row changes no draw."""
        checked = replace(cells, findings=Findings(self.path))  # by `check_pictures`
        columns = [
            self._cells_of(name, checked if kind == "image" else cells) for name, kind in self.inputs.items()
        ]
        return [self._row(dict(zip(self.inputs, own, strict=True))) for own in zip(*columns, strict=True)]

    def unnamed_rows(self, cells: Cells) -> list[Row]:
        """To check them. They use up no ids."""
        uses, self._uses = self._uses, Counter()
        rows, self._uses = self.rows(cells), uses
        return rows

    def _row(self, cells: dict[str, Any]) -> Row:
        names, values = [], {}
        for name, cell in cells.items():
            if self.inputs[name] == "image":
                names += cell
                files = (self._files.get(each, self._paths.folder / each) for each in cell)
                cell = together([Picture.from_file(file) for file in files if file])
            if cell:
                values[name] = cell
        if names:
            stem = names[0] if self.legacy else composed(names[0])
        else:
            stem = (
                f"{'text' if self.inputs is USUAL_INPUTS else 'row'}-{digest(self._content_of(cells))[:12]}"
            )
        self._uses[stem] += 1
        return Row(f"{stem}#{self._uses[stem]}", NO_LABEL, values, inputs=self.inputs)

    def _content_of(self, cells: dict[str, Any]) -> Any:
        """It names a row, and so draws its side of the split. How a number is written must not."""
        if self.inputs is USUAL_INPUTS:
            return cells["text"]
        return [plain_value(cell) if self.inputs[name] == "field" else cell for name, cell in cells.items()]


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
