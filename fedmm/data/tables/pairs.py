"""A table's pictures and texts, checked. Training rows, probe sets and rows to predict all come this way."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from fedmm.config.options import Section
from fedmm.data.images.decoding import BadPicture, decode
from fedmm.data.rows import NO_LABEL, Picture, Row
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.reading import NoHeader, Sheet, key_of, read_sheet, text_of
from fedmm.utils import limits
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

OR_A_GAP = "or set data.bad_images=gap to treat it as a gap."


class Columns(Section):
    """The heading of each column. One that is left at its default may be absent; null ignores it."""

    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    image: str = Field("image", description="Paths, from the table's folder.")
    text: str | None = Field("text", description="If present. In JSON Lines and Parquet, also a list.")
    label: str = Field("label", description="The class names.")
    client: str | None = Field("client", description="If present: the row's site.")
    split: str | None = Field("split", description="If present: train, validation or test.")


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


@dataclass(frozen=True)
class Pair:
    line: int
    id: str
    picture: Path | None
    texts: tuple[str, ...]

    @property
    def is_empty(self) -> bool:
        return not self.picture and not self.texts

    def as_row(self) -> Row:
        gap: Any = "image" if not self.picture else None if self.texts else "text"
        return Row(
            self.id, NO_LABEL, Picture.from_file(self.picture) if self.picture else None, self.texts, gap
        )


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
            wanted = " and ".join(f"'{name}'" for name in needed) or " or ".join(
                f"'{name}'" for name in choices
            )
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

    def pairs(self) -> list[Pair]:
        """One for each line. Ids come from the content, so a title or an empty row changes no random draw."""
        names = [name.replace("\\", "/") for name in self.values("image")]
        flaws = _check_pictures({name: self.path.parent / os.path.expanduser(name) for name in names if name})  # noqa: PTH111
        pairs: list[Pair] = []
        seen: Counter[str] = Counter()
        for (line, _), name, cell in zip(self.sheet.lines, names, self.cells("text"), strict=True):
            typed = map(text_of, cell if isinstance(cell, list) else [cell])
            texts = tuple(text.replace("\xa0", " ") for text in typed if text)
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
            pairs.append(Pair(line, f"{stem}#{seen[stem]}", picture, texts))
        return pairs


def read_probe(path: Path) -> list[Row]:
    """Unlabelled rows, each with an image and a text."""
    table = PairsTable(path, Reading(), all_of=("image", "text"))
    pairs = table.pairs()
    for pair in pairs:
        if not pair.picture or not pair.texts:
            table.findings.error(pair.line, "A gap", "Every row of a probe set needs an image and a text.")
    table.findings.settle()
    return [pair.as_row() for pair in pairs]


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
