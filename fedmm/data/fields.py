"""Columns of numbers or categories: what values each may have, and what a cell of it means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import isfinite
from typing import Self

import numpy as np
from pydantic import model_validator

from fedmm.data.rows import Row
from fedmm.data.tables.cells import key_of
from fedmm.options import Section
from fedmm.utils import limits
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few

NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-", "."}  # each says it is missing
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
THOUSANDS_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,", "$€£¥₹%")  # other spellings, and what says nothing
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*+\s*([^\d\s]\S{0,11})")
MOSTLY = 0.8  # of a column's cells: if so many are numbers, the others are mistakes and not categories
LEAST_ROWS = 3  # or groups, of a category that is learned. A rarer one could give a row away


class Range(Section):
    """Of a field of numbers. One outside it counts as the nearer end."""

    min: float
    max: float

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if not (self.min < self.max and isfinite(self.max - self.min)):
            raise ValueError("min must be less than max")
        return self


FieldValues = Range | tuple[str, ...]  # or its categories
Fields = Mapping[str, FieldValues]


def number_in(cell: str) -> float | None:
    """With a decimal point or comma. None if it is no number, or could be two, as 1,250 could."""
    cell = re.sub(r"(?<=\d)[\s'](?=\d{3})", "", cell).translate(SIGNS).strip()
    if THOUSANDS_BY_POINTS.fullmatch(cell) and ("," in cell or cell.count(".") > 1):
        cell = cell.replace(".", "").replace(",", ".")
    if THOUSANDS.fullmatch(cell):
        if cell.count(",") == 1 and "." not in cell:
            return None
        cell = cell.replace(",", "")
    if "_" in cell:  # Python would read the code 1_2 as twelve
        return None
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if isfinite(number) else None


def looks_like_a_number(cell: str) -> bool:
    return number_in(cell) is not None or bool(THOUSANDS.fullmatch(cell.translate(SIGNS).strip()))


def plain_value(cell: str) -> str:
    """The same for all the ways to write a field's value."""
    number = number_in(cell)
    if number is not None:
        return repr(number)
    return "" if cell.casefold() in NO_NUMBER else key_of(cell)


def learned_from(train: Sequence[Row], names: Sequence[str], declared: Fields) -> dict[str, FieldValues]:
    """The values of each of these fields: as declared, or else as the training rows have them."""
    return {
        name: declared.get(name) or _values_of(name, [row for row in train if name in row.values])
        for name in names
    }


def require_declared(names: Iterable[str], declared: Fields | None) -> None:
    """Where nobody may look at all the rows."""
    if undeclared := [name for name in names if name not in (declared or {})]:
        raise UserError(
            f"At real sites and with noise, a field's values cannot be taken from the rows. Declare those of "
            f"{first_few(undeclared, 12)},"
            " as in data.field_values={age: {min: 0, max: 100}, sex: [F, M]}."
        )


def require_few_categories(declared: Fields) -> None:
    for name, values in declared.items():
        if isinstance(values, tuple) and len(values) > limits.CATEGORIES:
            raise ValueError(
                f"{name} lists {len(values):,} categories, and the limit is {limits.CATEGORIES:,}"
            )


def _values_of(name: str, rows: Sequence[Row]) -> FieldValues:
    cells = [str(row.values[name]) for row in rows]
    given = [cell for cell in cells if cell.casefold() not in NO_NUMBER]
    looking_so = sum(map(looks_like_a_number, given))
    if given and looking_so >= MOSTLY * len(given):
        # The ends are neither outliers nor any one row's value.
        ends = np.quantile([_number(name, cell) for cell in given], [0.005, 0.995])
        step = 10 ** np.floor(np.log10(np.ptp(ends) or 10)) / 10
        low, high = np.floor(ends[0] / step) * step, (np.floor(ends[1] / step) + 1) * step
        return Range(min=float(f"{low:.12g}"), max=float(f"{high:.12g}"))
    _refuse_units(name, given)
    spellings = defaultdict[str, Counter[str]](Counter)
    for cell, count in Counter(cells).items():
        spellings[key_of(cell)][cell] = count
    if len(spellings) > limits.CATEGORIES:
        raise UserError(
            f"The field '{name}' has {len(spellings):,} different values, and the limit is "
            f"{limits.CATEGORIES:,}. List a text under data.columns.text, and leave an id out."
        )
    holders = {(cell, row.group or row.id) for cell, row in zip(cells, rows, strict=True)}
    counts = Counter(key for key, _ in {(key_of(cell), holder) for cell, holder in holders})
    return tuple(
        own.most_common(1)[0][0] for key, own in sorted(spellings.items()) if counts[key] >= LEAST_ROWS
    )


def _refuse_units(name: str, cells: Sequence[str]) -> None:
    """As categories, 71 kg and 72 kg would have nothing in common."""
    units = Counter(found[1] for found in map(WITH_UNIT.fullmatch, cells) if found)
    for unit, count in units.most_common(1):
        if count >= MOSTLY * len(cells) and len(set(cells)) > 2:
            raise UserError(
                f"The field '{name}' holds numbers with the unit '{unit}'. Take the unit out of its cells. "
                "For a field of categories, list them under data.field_values."
            )


def _refuse_points_for_thousands(name: str, cells: set[str]) -> None:
    """A column that writes 950 without decimals does not write 1.2 as 1.200."""
    pointed = [cell for cell in cells if "." in cell and cell != "."]
    if not all(map(THOUSANDS_BY_POINTS.fullmatch, pointed)):
        return
    unclear = sorted(cell for cell in pointed if cell.count(".") == 1 and "," not in cell)
    has_whole = any(cell.isdigit() and int(cell[:9]) for cell in cells if cell.isascii())
    if unclear and (len(unclear) < len(pointed) or (has_whole and any(cell[-1] == "0" for cell in unclear))):
        raise UserError(
            f"The field '{name}' holds numbers, and '{unclear[0]}' may be read in two ways. "
            "Write them with no mark between the thousands."
        )


def _number(name: str, cell: str) -> float:
    number = number_in(cell)
    if number is None:
        cause = "may be read in two ways" if looks_like_a_number(cell) else "is no number"
        raise UserError(
            f"The field '{name}' holds numbers, and '{cell:.40}' {cause}. Write it as 1250 or 1.25, or "
            "leave the cell empty. For a field of categories, list them under data.field_values."
        )
    return number


def with_known_values(rows: Sequence[Row], fields: Fields, tells: bool = True) -> list[Row]:
    """Each cell in one spelling. A field is missing where the cell says so, or has an unknown category."""
    if not fields:
        return list(rows)
    known = {
        name: {key_of(each): each for each in own} for name, own in fields.items() if isinstance(own, tuple)
    }
    for name in fields:
        if name not in known:
            _refuse_points_for_thousands(name, {str(row.values[name]) for row in rows if name in row.values})
    read, unknown, key = [], Counter[str](), cache(key_of)
    for row in rows:
        values = dict(row.values)
        for name in [name for name in fields if name in values]:
            cell = str(values[name])
            if name in known:
                value = known[name].get(key(cell))
                unknown[name] += value is None
            else:
                value = None if cell.casefold() in NO_NUMBER else repr(_number(name, cell))
            if value is None:
                del values[name]
            else:
                values[name] = value
        read.append(replace(row, values=values))
    if tells and unknown.total():
        counts = first_few((f"{name} ({count:,})" for name, count in unknown.items() if count), 10)
        say(f"Cells whose category is too rare, or not among the field's, count as missing: {counts}.")
    return read
