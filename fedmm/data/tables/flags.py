"""Cells that say yes or no."""

import re
from collections.abc import Iterable
from typing import Any

from fedmm.data.tables.cells import BadCell, key_of, text_of, value_in

YES = {"1", "true", "yes", "y", "t", "x"}
NO = {"0", "false", "no", "n", "f"}
UNSURE = "-1"  # in some datasets, and "no" in others
BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none"}  # as programs write an empty cell


def mark_in(cell: Any) -> str:
    """A flag in one spelling: 1, 0, -1 or nothing."""
    text = value_in(cell, "flag")
    key = text if text in ("", "0", "1") else key_of(text.replace("\u2212", "-"))
    if re.fullmatch(r"-?[01]([.,]0+)?(e[-+]?0+)?", key):  # as a program writes the number
        key = str(int(float(key.replace(",", "."))))
    if key in YES or key in NO:
        return "1" if key in YES else "0"
    if key in BLANK:
        return ""
    if key == UNSURE:
        return UNSURE
    raise BadCell("A flag that is neither yes nor no", "Write 1 or 0.")


def marks_in(cells: Iterable[Any]) -> set[str]:
    """Those of a column of flags. Empty if it holds anything else."""
    try:
        return {mark_in(text) for text in set(map(text_of, cells))}
    except BadCell:
        return set()


def classes_of_flags(headings: Iterable[str]) -> list[str]:
    """Several columns are a class each. A lone one makes two."""
    names = list(headings)
    return names if len(names) > 1 else [f"not {names[0]}", names[0]]
