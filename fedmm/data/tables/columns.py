"""Which column of a user's table or hub dataset holds what, and what its cells mean."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import Field

from fedmm.data.tables.cells import BadCell, labels_in, texts_in, usual_spellings, value_in
from fedmm.data.tables.findings import Findings, Place
from fedmm.options import Section
from fedmm.utils.errors import UserError

T = TypeVar("T")


class Columns(Section):
    """Null ignores a column. In a table, one that is left at its default may be absent."""

    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    image: str = Field("image", description="Paths, from the data's folder; or a hub dataset's pictures.")
    text: str | None = Field("text", description="A text, or a list of them.")
    label: str = Field("label", description="The class names; or a hub dataset's ClassLabel.")
    client: str | None = Field("client", description="The row's site.")
    split: str | None = Field("split", description="Train, validation or test.")
    group: str | None = Field(None, description="Such as a patient: our splits keep its rows together.")


@dataclass(frozen=True)
class Cells:
    """The columns of some rows, by role. A cell that cannot be read is a finding, and counts as blank."""

    places: Sequence[Place]
    raw: Callable[[str], Iterable[Any]]
    findings: Findings
    legacy: bool = False

    def values(self, role: str) -> list[str]:
        return self._read(role, lambda cell: value_in(cell, role))

    def texts(self) -> list[tuple[str, ...]]:
        return self._read("text", lambda cell: texts_in(cell, self.legacy))

    def names(self, role: str, exact: bool = False) -> list[str]:
        """Labels, sites or groups, each in the commonest of its spellings."""
        return self._unified(role, self.places, self.values(role), exact)

    def label_sets(self, separator: str | None, exact: bool = False) -> list[list[str] | None] | None:
        """Each row's labels, or None if the task has one label a row."""
        if not separator and not any(isinstance(cell, list) for cell in self.raw("label")):
            return None
        lists = [cell for cell in self.raw("label") if isinstance(cell, list)]
        is_flags = all(each in (0, 1) for cell in lists for each in cell) and len({*map(len, lists)}) == 1
        if is_flags and len(lists[0]) > 1:
            raise UserError(
                f"{self.findings.path} gives its labels as flags, such as {lists[0][:8]}. "
                "List the names, or the numbers, of the labels that each row has."
            )
        sets = self._read("label", lambda cell: labels_in(cell, separator))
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
