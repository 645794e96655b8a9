"""A table's pictures and texts, checked. Training rows, probe sets and rows to predict all come this way."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from fedmm.config.options import Section
from fedmm.data.dataset_table import join_columns, rows_of
from fedmm.data.images.decoding import BadPicture, decode
from fedmm.data.rows import Row
from fedmm.data.tables.columns import Columns
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.reading import NoHeader, Sheet, key_of, read_sheet, text_of
from fedmm.utils import limits
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

OR_A_GAP = "or set data.bad_images=gap to treat it as a gap."


class Reading(Section):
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
        self, path: Path, reading: Reading, all_of: Sequence[str] = (), one_of: Sequence[str] = ()
    ) -> None:
        """The header is the first row with the columns for `all_of` these roles, and `one_of` those."""
        self.path, self.reading, self.findings = path, reading, Findings(path)
        needed, choices = (
            [getattr(reading.columns, role) or role for role in roles] for roles in (all_of, one_of)
        )

        def is_header(keys: set[str]) -> bool:
            return {*map(key_of, needed)} <= keys and (not choices or bool({*map(key_of, choices)} & keys))

        try:
            self.sheet: Sheet = read_sheet(path, is_header, self.findings, reading.encoding, reading.sheet)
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

    def cells(self, role: str) -> list[Any]:
        place = self.place_of(role)
        return [None if place is None else line.cells[place] for line in self.sheet.lines]

    def values(self, role: str) -> list[str]:
        """A column of single values, as text."""
        values = []
        for line, cell in zip(self.sheet.lines, self.cells(role), strict=True):
            if isinstance(cell, list | dict | bytes):
                remedy = (
                    "For pictures stored in the table, use data.name=hub." if role == "image" else "Give one."
                )
                self.findings.error(line.number, f"Not a single {role} value", remedy)
                cell = None
            values.append(text_of(cell))
        return values

    def rows(self) -> list[Row]:
        """Unlabelled, and one for each line."""
        return rows_of(join_columns(self.columns(), []))

    def columns(self) -> dict[str, list[Any]]:
        """For `join_columns`. Ids come from the content, so a title or an empty row changes no draw."""
        names = [name.replace("\\", "/") for name in self.values("image")]
        flaws = _check_pictures({name: self.path.parent / os.path.expanduser(name) for name in names if name})  # noqa: PTH111
        columns: dict[str, list[Any]] = {"id": [], "image": [], "texts": []}
        seen: Counter[str] = Counter()
        for (line, _), name, cell in zip(self.sheet.lines, names, self.cells("text"), strict=True):
            texts = texts_in(cell)
            if any(len(text) > limits.TEXT_CHARACTERS for text in texts):
                self.findings.error(
                    line, f"A text of over {limits.TEXT_CHARACTERS:,} characters", "Shorten it."
                )
            picture, flaw = flaws.get(name, (None, None))
            if flaw and self.reading.bad_images == "gap":
                self.findings.notice(line, f"The picture {flaw}", "That is taken as a gap.", name)
                picture = None
            elif flaw:
                remedy = f"Paths start from the table's folder. Mend the path or the file, {OR_A_GAP}"
                self.findings.error(line, f"The picture {flaw}", remedy, name)
            stem = name or f"text-{digest(texts)[:12]}"
            seen[stem] += 1
            columns["id"].append(f"{stem}#{seen[stem]}")
            columns["image"].append(picture and {"path": str(picture)})
            columns["texts"].append(texts)
        return columns


def texts_in(cell: Any) -> tuple[str, ...]:
    typed = map(text_of, cell if isinstance(cell, list) else [cell])
    return tuple(text.replace("\xa0", " ") for text in typed if text)


def read_probe(path: Path) -> list[Row]:
    """Unlabelled rows, each with an image and a text."""
    table = PairsTable(path, Reading(), all_of=("image", "text"))
    rows = table.rows()
    for line, row in zip(table.sheet.lines, rows, strict=True):
        if row.gap:
            table.findings.error(line.number, "A gap", "Every row of a probe set needs an image and a text.")
    table.findings.settle()
    return rows


def _check_pictures(files: dict[str, Path]) -> dict[str, tuple[Path, str | None]]:
    checked = {}
    with (
        progress("Checking pictures", len(files), "picture", keep=False) as bar,
        ThreadPoolExecutor(4) as pool,
    ):
        for names in chunks(list(files), 256):
            flaws = pool.map(_flaw_of, [files[name] for name in names])
            checked.update({name: (files[name], flaw) for name, flaw in zip(names, flaws, strict=True)})
            bar.update(len(names))
    return checked


def _flaw_of(file: Path) -> str | None:
    if not os.path.isfile(file):  # noqa: PTH113  # Path.is_file raises on a long text in the wrong column
        return "does not exist"
    try:
        decode(file.read_bytes(), only_to_check=True)
    except BadPicture as flaw:
        return str(flaw)
    except OSError:
        return "cannot be read"
    return None
