"""Columns that say which rows belong together, or which are held out, though no setting names them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedmm.data.tables.cells import key_of, text_of
from fedmm.data.tables.flags import marks_in

ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT = {*ROLES, "dev", "eval", "holdout", "heldout"} - {"train", "training"}
SPLIT_FLAG = re.compile(rf"(is |in |for )?({'|'.join(sorted({*ROLES, *HELD_OUT}))})( set| split| data| row)?")
SUBJECT = re.compile(
    r"(anon(ymi[sz]ed)?|unique)?"
    r"((patient|subject|participant|person|individual|speaker|donor|group|case|user)"
    r"(u?id|identifier|no|nr|num|number|code|key|name)?|(pat|pt|subj|p)id|mrn)"
)
LEAST_GROUPS = 10  # fewer are as likely the arms of a trial, or a school's subjects
MOST_ROWS = 20  # for each value of some other id, on average. More make it a category's number
Unread = Mapping[str, Sequence[Any]]  # the cells of the columns that are not read, by heading


@dataclass(frozen=True)
class Candidate:
    heading: str
    is_certain: bool  # enough to use it without asking


def words_of(heading: str) -> list[str]:
    """The same for Patient ID, patient_id and PatientId."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def split_column(columns: Unread) -> Candidate | None:
    found = [each for heading, cells in columns.items() if (each := _as_split(heading, cells))]
    if not found:
        return None
    return Candidate(found[0].heading, found[0].is_certain and len(found) == 1)


def _as_split(heading: str, cells: Sequence[Any]) -> Candidate | None:
    flag = _split_flag(heading)
    marks = marks_in(cells) if flag else set()
    if flag and marks:
        holds_out = marks - {"1"} if ROLES.get(flag[2]) == "train" else "1" in marks
        # A bare "test" may be a test's result, and is_valid may say that a row is sound.
        is_certain = bool(flag[1] or flag[3]) and flag[2] != "valid"
        if not holds_out or (len(marks) == 1 and not is_certain):
            return None
        return Candidate(heading, is_certain)
    counts = Counter(text_of(cell).lower() for cell in cells)
    filled = counts.total() - counts[""]
    held_out = sum(counts[name] for name in HELD_OUT)
    trained = counts["train"] + counts["training"]
    if trained and held_out and 2 * (trained + held_out) > filled:
        return Candidate(heading, counts.keys() <= ROLES.keys())
    is_named_so = bool({"split", "set", "subset", "partition"} & {*words_of(heading)})
    if (held_out and is_named_so) or 0 < counts["test"] == filled:
        return Candidate(heading, False)
    return None


def _split_flag(heading: str) -> re.Match[str] | None:
    words = re.sub(r"^is(?! )", "is ", " ".join(words_of(heading)))
    return SPLIT_FLAG.fullmatch(re.sub("(?<=hold|held) out", "out", words))


def splits_in(heading: str, values: list[str]) -> list[str]:
    """A split column's values, with the flags of one such as is_test put into words."""
    flag = _split_flag(heading)
    if not flag or not marks_in(values):
        return values
    marked = ROLES.get(flag[2], "test")
    others = "test" if marked == "train" else "train"
    meanings = {value: marked if marks_in([value]) == {"1"} else others for value in set(values)}
    return [meanings[value] for value in values]


def subject_column(columns: Unread, classes: int) -> Candidate | None:
    """One that is headed like a patient's or another id, and whose values repeat."""
    least = max(LEAST_GROUPS, classes + 1)  # or it may be the label by another name
    subjects, other_ids = {}, {}
    for heading, cells in columns.items():
        words = words_of(heading)
        is_subject = SUBJECT.fullmatch("".join(words))
        if not is_subject and words[-1:] not in (["id"], ["uid"]):
            continue
        keys = [key_of(text_of(cell)) for cell in cells]
        different, filled = _count(keys), len(keys) - keys.count("")
        if is_subject and 1 < different < filled:
            subjects[heading] = keys
        elif max(least, filled / MOST_ROWS) <= different < filled:
            other_ids[heading] = keys
    found = subjects or other_ids
    if not found:
        return None
    # A patient's studies stay together if the patient's rows do.
    widest = min(found, key=lambda heading: _count(found[heading]))
    holds_all = all(_holds(found[widest], keys) for keys in found.values())
    return Candidate(widest, holds_all and _count(found[widest]) >= least)


def _count(keys: Sequence[str]) -> int:
    return len(set(keys) - {""})


def _holds(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether rows with the same `inner` value always have the same `outer` one."""
    pairs = {pair for pair in zip(inner, outer, strict=True) if pair[0]}
    return len(pairs) == _count(inner)
