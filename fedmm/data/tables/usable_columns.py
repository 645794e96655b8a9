"""Unread columns that could be inputs. They are only named, since one may give the label away."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedmm.data.fields import MOSTLY, NO_NUMBER, THOUSANDS, number_in
from fedmm.data.images.decoding import PICTURE
from fedmm.data.rows import USUAL_INPUTS
from fedmm.data.tables.advice import setting
from fedmm.data.tables.cells import text_of
from fedmm.data.tables.columns import TAKEN
from fedmm.data.tables.lists import as_list
from fedmm.data.tables.picture_paths import URL
from fedmm.data.tables.splitting_columns import SUBJECT, Unread, words_of
from fedmm.utils import limits

SAMPLE = 2_000  # rows, spread over the table
ID_WORDS = {"id", "uid", "uuid", "guid", "index", "idx", "unnamed"}
PICTURE_WORDS = {"image", "img", "photo", "picture", "scan", "file", "filename", "path"}
LIMITS = {"image": limits.ENCODED_COLUMNS, "text": limits.ENCODED_COLUMNS, "fields": limits.FIELDS}


def settings_to_read(
    columns: Unread, read: Mapping[str, Sequence[str]], has_picture: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Each keeps the headings that are already `read` in its role. `has_picture` tells a picture's id."""
    roles = {heading: _role_of(heading, cells, has_picture) for heading, cells in columns.items()}
    settings = []
    for role, most in LIMITS.items():
        # Some headings cannot be the name of an input.
        taken = {*TAKEN, *USUAL_INPUTS} - {role}
        usable = [heading for heading, own in roles.items() if own == role and heading not in taken]
        if usable:
            settings.append(setting(f"data.columns.{role}", [*read.get(role, ()), *usable][:most]))
    return settings


def names_a_picture(cell: Any) -> bool:
    text = _text(cell)
    return bool(PICTURE.fullmatch(text)) and not URL.match(text)


def _text(cell: Any) -> str:
    cell = as_list(cell)
    if isinstance(cell, list):
        return " ".join(each for each in cell if isinstance(each, str))
    return "" if isinstance(cell, dict | bytes) else text_of(cell)


def _role_of(heading: str, cells: Sequence[Any], has_picture: Callable[[str], bool]) -> str | None:
    sample = cells[:: len(cells) // SAMPLE + 1]
    texts = [text for text in map(_text, sample) if text and text.casefold() not in NO_NUMBER]
    different, enough = len(set(texts)), MOSTLY * len(texts)
    if different < 2 or sum(bool(URL.match(text)) for text in texts) >= enough:
        return None
    headed = words_of(heading)
    if sum(map(names_a_picture, texts)) >= enough:
        return "image"
    if PICTURE_WORDS & {*headed} and all(map(has_picture, texts[:5])):
        return "image"
    numbers = [number_in(text.replace(",", "") if THOUSANDS.fullmatch(text) else text) for text in texts]
    are_numbers = len(numbers) - numbers.count(None) >= enough
    words = 0 if are_numbers else sum(map(_count_words, texts)) / len(texts)
    if words >= 4 or any(isinstance(as_list(cell), list) for cell in sample):
        return "text"
    if ID_WORDS & {*headed} or (SUBJECT.fullmatch("".join(headed)) and different > 10):
        return None
    if are_numbers:
        return (
            None if _count_the_rows([each for each in numbers if each is not None], len(cells)) else "fields"
        )
    if different <= min(limits.CATEGORIES, len(texts) / 2):
        return "fields"
    return "text" if words >= 1.5 else None


def _count_words(text: str) -> float:
    """Chinese, Japanese and Thai have no spaces, and about two characters a word."""
    unspaced = re.findall("[\u0e00-\u0e7f\u3040-\u9fff]", text)
    return len(re.findall(r"(?<!\S)[^\W\d_]", text)) + len(unspaced) / 2


def _count_the_rows(numbers: Sequence[float], rows: int) -> bool:
    """Whether they are serial numbers: whole, all different, and with hardly a gap."""
    is_serial = all(each.is_integer() for each in numbers) and len(set(numbers)) == len(numbers)
    return is_serial and max(numbers) - min(numbers) < 1.1 * rows
