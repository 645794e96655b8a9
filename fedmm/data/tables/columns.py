"""Which column of a user's table or hub dataset holds what, and what its cells mean."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from fedmm.data.rows import USUAL_INPUTS, InputKind, are_usual
from fedmm.data.tables.cells import BadCell, key_of, labels_in, text_of, texts_in, usual_spellings, value_in
from fedmm.data.tables.findings import Findings, Place
from fedmm.data.tables.flags import UNSURE, classes_of_flags, mark_in
from fedmm.data.tables.lists import as_bare_list, as_list
from fedmm.options import Section
from fedmm.utils import limits
from fedmm.utils.console import say
from fedmm.utils.errors import UserError

T = TypeVar("T")
Headings = str | tuple[str, ...] | None  # in a list, each column is an input of its own
INPUT = "input:"  # before its name, as a role of `Cells`
FLAG = "flag:"  # before a label column's heading, likewise
TAKEN = ("complete", "base", "novel")  # scores are already named after these


class Columns(Section):
    """Null ignores a column. In a table, one that is left at its default may be absent."""

    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    image: Headings = Field(
        "image", description="Paths, from the data's folder; or a hub dataset's pictures."
    )
    text: Headings = Field("text", description="A text, or a list of them.")
    fields: tuple[str, ...] = Field((), description="Columns of [numbers or categories](records.md).")
    label: str | tuple[str, ...] = Field(
        "label", min_length=1, description="The class names, or a ClassLabel; or a list of 0/1 columns."
    )
    client: str | None = Field("client", description="The row's site.")
    split: str | None = Field("split", description="Train, validation or test.")
    group: str | None = Field(None, description="Such as a patient: our splits keep its rows together.")
    ignore: tuple[str, ...] = Field((), description="Columns that only look like a group or a split.")

    @field_validator("image", "text")
    @classmethod
    def _a_short_list_is_no_list(cls, headings: Headings) -> Headings:
        if not isinstance(headings, tuple) or len(headings) > 1:
            return headings
        return headings[0] if headings else None

    @field_validator("fields", "ignore", mode="before")
    @classmethod
    def _one_or_none(cls, fields: Any) -> Any:
        return [fields] if isinstance(fields, str) else fields or ()

    @model_validator(mode="after")
    def _inputs_are_distinct(self) -> Self:
        for role, most in (
            ("image", limits.ENCODED_COLUMNS),
            ("text", limits.ENCODED_COLUMNS),
            ("fields", limits.FIELDS),
            ("label", limits.CLASSES),
        ):
            if isinstance(listed := getattr(self, role), tuple) and len(listed) > most:
                raise ValueError(f"{role} lists {len(listed):,} columns, and the limit is {most:,}")
        inputs = self._inputs()
        if not inputs:
            raise ValueError("no column is read. Name some under image, text or fields")
        labels = {key_of(heading) for heading in self.label_columns}
        if len(labels) < len(self.label_columns):
            raise ValueError("label lists a column twice")
        if are_usual(name for name, *_ in inputs) and not self.fields and not self.flags:
            return self
        headings = Counter(key_of(heading) for *_, heading in inputs)
        without = {f"no_{name}" for name, *_ in inputs}
        if alike := sorted(without & {f"{name}_only" for name, *_ in inputs}):
            raise ValueError(f"two inputs would both have scores named {alike[0]}. Rename one")
        for name, kind, heading in inputs:
            if headings[key_of(heading)] > 1 or key_of(heading) in labels:
                raise ValueError(
                    f"the column '{heading}' is named twice. An input cannot be another, or the label"
                )
            if (
                name in TAKEN
                or USUAL_INPUTS.get(name, kind) != kind
                or sum(name == own for own, *_ in inputs) > 1
            ):
                raise ValueError(f"an input of this kind cannot be called '{name}'. Rename that column")
        return self

    def _inputs(self) -> list[tuple[str, InputKind, str]]:
        """Each one's name, kind and heading. A lone column of images or of texts is named after its kind."""
        inputs: list[tuple[str, InputKind, str]] = []
        for kind in USUAL_INPUTS.values():
            listed = getattr(self, kind) or ()
            inputs += (
                [(kind, kind, listed)] if isinstance(listed, str) else [(each, kind, each) for each in listed]
            )
        inputs += [(each, "field", each) for each in self.fields]
        return inputs

    @property
    def kinds(self) -> dict[str, InputKind]:
        """Of the inputs, by name."""
        return {name: kind for name, kind, _ in self._inputs()}

    @property
    def headings(self) -> dict[str, str]:
        """Of the inputs' columns, by the input's name."""
        return {name: heading for name, _, heading in self._inputs()}

    @property
    def flags(self) -> tuple[str, ...]:
        """The headings of the labels' 0/1 columns, if the labels are given so."""
        return () if isinstance(self.label, str) else self.label

    @property
    def label_columns(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

    def named(self) -> list[tuple[str, str]]:
        """Every heading that is read, after its role."""
        listed = {role: (own,) if isinstance(own, str) else own or () for role, own in self}
        return [(role, heading) for role, own in listed.items() if role != "ignore" for heading in own]


@dataclass(frozen=True)
class Cells:
    """The columns of some rows, by role. A cell that cannot be read is a finding, and counts as blank."""

    places: Sequence[Place]
    raw: Callable[[str], Iterable[Any]]
    findings: Findings
    legacy: bool = False
    reads_written_lists: bool = False  # such as "['red', 'blue']"

    def values(self, role: str) -> list[str]:
        return self._read(role, lambda cell: value_in(cell, role))

    def texts(self) -> list[tuple[str, ...]]:
        return self._read("text", lambda cell: texts_in(self.listed(cell), self.legacy))

    def listed(self, cell: Any) -> Any:
        return as_list(cell) if self.reads_written_lists else cell

    def of_input(self, name: str, meaning: Callable[[Any], T]) -> list[T]:
        return self._read(INPUT + name, meaning)

    def names(self, role: str, exact: bool = False) -> list[str]:
        """Labels, sites or groups, each in the commonest of its spellings."""
        return self._unified(role, self.places, self.values(role), exact)

    def flagged(self, headings: Sequence[str]) -> list[list[str]]:
        """Each row's labels, from a column for each. A lone column gives each row one of two classes."""
        sets: list[list[str]] = [[] for _ in self.places]
        others = Counter[str]()
        for heading in headings:
            for own, place, cell in zip(sets, self.places, self.raw(FLAG + heading), strict=True):
                try:
                    mark = mark_in(cell)
                except BadCell as flaw:
                    self.findings.error(place, flaw.args[0], flaw.args[1], f"{heading}: {cell!s:.40}")
                    continue
                if mark == "1":
                    own.append(heading)
                else:
                    others[mark] += 1
        if others[""] or others[UNSURE]:
            say(
                f"{self.findings.path.name}: {others['']:,} blank flag(s) and {others[UNSURE]:,} of -1 "
                "count as 0: the row does not have that label."
            )
        if len(headings) == 1:
            return [own or classes_of_flags(headings)[:1] for own in sets]
        return sets

    def label_cells(self, separator: str | None) -> list[Any]:
        """With the lists among them as lists."""
        cells = [self.listed(cell) for cell in self.raw("label")]
        if not self.reads_written_lists:
            return cells
        # Without quotes, [0, 10] may be the name of a range. Lists give themselves away by their lengths.
        bare = [as_bare_list(cell) for cell in cells]
        sizes = {len(cell) for cell in bare if isinstance(cell, list)}
        are_all_lists = all(isinstance(cell, list) or not text_of(cell) for cell in bare)
        return bare if separator or (are_all_lists and (len(sizes) > 1 or _are_flags(bare))) else cells

    def label_sets(self, separator: str | None, exact: bool = False) -> list[list[str] | None] | None:
        """Each row's labels, or None if the task has one label a row."""
        cells = self.label_cells(separator)
        lists = [cell for cell in cells if isinstance(cell, list)]
        if not separator and not lists:
            return None
        if _are_flags(lists, as_text=self.reads_written_lists):
            raise UserError(
                f"{self.findings.path} gives its labels as flags, such as {lists[0][:8]}. "
                "List the names, or the numbers, of the labels that each row has; or give each label a "
                "column, and list those under data.columns.label."
            )
        sets = replace(self, raw=lambda _: cells)._read("label", lambda cell: labels_in(cell, separator))
        places = [place for place, own in zip(self.places, sets, strict=True) for _ in own or ()]
        names = iter(self._unified("label", places, [name for own in sets for name in own or ()], exact))
        return [own and [next(names) for _ in own] for own in sets]

    def _unified(self, role: str, places: Sequence[Place], names: list[str], exact: bool) -> list[str]:
        if exact:
            return names
        usual, merged = usual_spellings(names, self.legacy)
        cause = f"Another spelling of a {'site' if role == 'client' else role} is merged"
        for place, name in zip(places, names, strict=True):
            if name in merged:
                outcome = "Set data.exact_names=true if they are not the same."
                self.findings.notice(place, cause, outcome, f"'{name}' with '{usual[name]}'")
        return [usual[name] for name in names]

    def _read(self, role: str, meaning: Callable[[Any], T]) -> list[T]:
        values = []
        for place, cell in zip(self.places, self.raw(role), strict=True):
            try:
                values.append(meaning(cell))
            except BadCell as flaw:
                self.findings.error(place, *flaw.args)
                values.append(meaning(None))
        return values


def _are_flags(cells: Sequence[Any], as_text: bool = True) -> bool:
    """Whether the lists among them are like [0, 1, 0], with a place for each label."""
    lists = [cell for cell in cells if isinstance(cell, list)]
    flags = (0, 1, "0", "1", "0.0", "1.0", "0.", "1.", "False", "True") if as_text else (0, 1)
    sizes = {len(cell) for cell in lists}
    return len(sizes) == 1 and max(sizes) > 1 and all(each in flags for cell in lists for each in cell)
