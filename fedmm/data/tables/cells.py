"""What a cell means, whether it comes from a file, a hub dataset or a caller in Python."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

from pandas import isna
from pandas.api.types import is_list_like

from fedmm.utils import limits

HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # what is left when a text is cut inside an emoji
INVISIBLE = "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"
# What a program adds when it saves a whole number, or a day. "1.000" may be a thousand.
PADDED = re.compile(r"(-?\d+)[.,]00?|(\d{4}-\d\d-\d\d)[ T]00:00:00")


class BadCell(Exception):
    """It holds a cause and a remedy."""


def text_of(cell: Any) -> str:
    """Empty only for a cell that is missing or blank."""
    if isinstance(cell, str):
        return (cell if cell.isascii() else HALF_CHARACTER.sub("\ufffd", cell)).strip()
    if cell is None or isna(cell) is True:
        return ""
    # One empty cell is enough to make floats of a column's whole numbers.
    is_whole = isinstance(cell, Real | Decimal) and not isinstance(cell, int) and float(cell).is_integer()
    return str(int(cell) if is_whole else cell).strip()


def value_in(cell: Any, role: str) -> str:
    """A cell that must hold one plain value."""
    if isinstance(cell, str) or not (is_list_like(cell) or isinstance(cell, bytes)):
        return text_of(cell)
    if role == "image" and isinstance(cell, dict | bytes):
        raise BadCell("A picture that is stored in the table", "Give its path, or use data.name=hub.")
    if isinstance(cell, dict | bytes):
        raise BadCell(f"An object or bytes in place of a {role}", "Put the value itself in the cell.")
    what = "picture" if role == "image" else role
    raise BadCell(f"A list in place of a {what}", f"A row takes one {what}.")


def texts_in(cell: Any, legacy: bool = False) -> tuple[str, ...]:
    """A text, or a list of them."""
    typed = (value_in(each, "text") for each in (cell if isinstance(cell, list) else [cell]))
    texts = tuple(text.replace("\xa0", " ") for text in typed if text)
    if any(len(text) > limits.TEXT_CHARACTERS for text in texts):
        raise BadCell(f"A text of over {limits.TEXT_CHARACTERS:,} characters", "Shorten it.")
    return texts if legacy else tuple(re.sub("\r\n?", "\n", composed(text)) for text in texts)


def pictures_in(cell: Any, is_a_file: Callable[[str], bool]) -> tuple[str, ...]:
    """The names of a cell's pictures: one, a list, or several joined by semicolons."""
    typed = [
        value_in(each, "image").replace("\\", "/") for each in (cell if isinstance(cell, list) else [cell])
    ]
    parts = (name.split(";") if ";" in name and not is_a_file(name) else [name] for name in typed)
    names = tuple(dict.fromkeys(name.strip() for own in parts for name in own if name.strip()))
    if len(names) > limits.PICTURES_A_CELL:
        raise BadCell(f"Over {limits.PICTURES_A_CELL} pictures in a cell", "Keep those that matter.")
    return names


def labels_in(cell: Any, separator: str | None) -> list[str] | None:
    """None for a blank cell. An empty list says that the row has none of the labels."""
    values = [value_in(each, "label") for each in (cell if isinstance(cell, list) else [cell])]
    parts = [part.strip() for value in values for part in (value.split(separator) if separator else [value])]
    return [*filter(None, parts)] or ([] if cell == [] else None)


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def plain(name: str) -> str:
    """A label or a site, without what a program may have added to it."""
    name = composed(name).strip(INVISIBLE).strip()
    padded = PADDED.fullmatch(name)
    return padded[1] or padded[2] if padded else name


def caseless(name: str) -> str:
    """What is left of a name without its letter case and its spaces. Classes are in this order."""
    return "".join(composed(name).casefold().split())


def key_of(name: str) -> str:
    """The same for all the spellings of a name."""
    visible = unicodedata.normalize("NFKC", name).translate(dict.fromkeys(map(ord, INVISIBLE)))
    return (key := caseless(plain(visible))).rstrip(".") or key


def usual_spellings(names: Iterable[str], legacy: bool = False) -> tuple[dict[str, str], set[str]]:
    """For each name, the commonest of its spellings; and the names that this changes."""
    spellings = defaultdict(list)
    for name, _ in Counter(names).most_common():
        spellings[caseless(name) if legacy else key_of(name)].append(name)
    usual = {name: alike[0] if legacy else plain(alike[0]) for alike in spellings.values() for name in alike}
    return usual, {name for name, own in usual.items() if own not in (name, "")}
