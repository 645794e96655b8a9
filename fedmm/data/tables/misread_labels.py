"""A column of labels that would be misread if each of its values were taken as a class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fedmm.data.tables.advice import setting
from fedmm.data.tables.cells import key_of
from fedmm.data.tables.flags import UNSURE, marks_in
from fedmm.utils.errors import UserError, first_few

LIST_MARKS = ("|", ";", "\n")  # these are seldom part of a name
OTHER_MARKS = (",", "+", "/", "&", " and ")
INTERVAL = re.compile(r"\(.*\]|\[.*\)")  # such as (10, 20]


def refuse_joined(where: object, names: Collection[str], declared: Collection[str]) -> None:
    """`names` are the different labels. One that is `declared` as a class is meant as it stands."""
    known = {key_of(name) for name in declared}
    for separator in (*LIST_MARKS, *OTHER_MARKS, " "):
        joined = [name for name in _joined_by(separator, {*names, *declared}) if key_of(name) not in known]
        if joined:
            raise UserError(
                f"{where} has {len(joined):,} label(s) that look like several, such as "
                f"{first_few(map(repr, joined))}. To read them so, set "
                f"{setting('data.label_separator', separator)}. If each is one class, set "
                "data.exact_names=true."
            )


def _joined_by(separator: str, names: Collection[str]) -> list[str]:
    """The names whose parts also occur in other names."""
    parts = {
        name: [key_of(part) for part in name.strip("[](){}").split(separator) if part.strip()]
        for name in names
        if not INTERVAL.fullmatch(name)
    }
    several = {name: own for name, own in sorted(parts.items()) if len(own) > 1}
    alone = {own[0] for own in parts.values() if len(own) == 1}
    uses = Counter(part for own in parts.values() for part in set(own))
    if separator in LIST_MARKS:
        return [name for name, own in several.items() if any(uses[part] > 1 for part in own)]
    if separator == " ":
        # Most names with a space are one name. Only sets of labels outnumber the words they are made of.
        has_whole_parts = any(alone.issuperset(own) for own in several.values())
        sizes_vary = len({len(own) for own in parts.values()}) > 1
        are_sets = len(parts) > len(uses) * (1 if has_whole_parts else 2)
        return list(several) if sizes_vary and are_sets else []
    # In "shirts, men" and "shoes, women" each part keeps its place, and none is a class.
    places = defaultdict(set)
    for own in parts.values():
        for place, part in enumerate(own):
            places[part].add(place)
    return [
        name
        for name, own in several.items()
        if all(uses[part] > 1 for part in own) and any(part in alone or len(places[part]) > 1 for part in own)
    ]


def flag_columns(columns: Mapping[str, Sequence[Any]]) -> list[str]:
    return [name for name, cells in columns.items() if "1" in marks_in(cells)]


def refuse_unclear_flags(
    where: object, heading: str, names: Sequence[str], unread: Mapping[str, Sequence[Any]]
) -> None:
    """In a column of 1 and 0, a blank may be a no or an unlabelled row, and -1 a doubt or a third class."""
    marks, classes = marks_in(names), sorted(set(names) - {""})
    if "1" not in marks:
        return
    are_numbers = all(re.fullmatch(r"-?[01]", name) for name in classes)
    has_blanks, has_three = "" in names, marks >= {"0", UNSURE}
    if marks == {"1", ""}:
        is_unclear = True
    elif has_blanks:
        is_unclear = are_numbers and (has_three or key_of(heading) != "label")
    else:
        is_unclear = has_three and key_of(heading) != "label" and bool(flag_columns(unread))
    if is_unclear:
        advice = f"To count a blank or -1 as no, set {setting('data.columns.label', [heading])}."
        if len(classes) > 1:
            advice += (
                " To take each value as a class, and leave out blank rows, set "
                f"{setting('data.class_names', classes)}."
            )
        raise UserError(f"The column '{heading}' of {where} holds flags, with blanks or -1. {advice}")
