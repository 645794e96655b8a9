"""A labelled table that a finished model is scored on. No row of it is trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fedmm.data.classes import names_as_declared
from fedmm.data.dataset_table import UNUSED, class_names_of, rows_of
from fedmm.data.rows import Row
from fedmm.data.sources.own_data import ROLES
from fedmm.data.sources.table import Table
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few


class ScoredTable(Table):
    """Its `class_names` say what each label is called in the run."""

    deals_rows_out, ignoring_splits = False, "data.columns.split=null"

    def __init__(self, options: Any, renamed: Sequence[str]) -> None:
        """Of the columns that the run's own table had, only those `renamed` for this one must be here."""
        super().__init__(options)
        self.renamed = renamed

    def _needs(self, role: str, column: str) -> bool:
        return role in self.renamed

    def settle_splits(self, names: Iterable[str], where: object) -> dict[str, str | None]:
        roles = {name: ROLES.get(name) for name in names}
        if "test" not in roles.values():
            return dict.fromkeys(roles, "test")
        if set(roles.values()) != {"test"}:
            say(f"{where}: only the rows marked test are scored. Set data.columns.split=null to score all.")
        return {name: "test" if role == "test" else UNUSED for name, role in roles.items()}

    def test_rows(self, class_names: Sequence[str], is_multi_label: bool, reads_text: bool) -> list[Row]:
        table, has_text, _ = self.contents(by_site=False)
        splits, sets = (table.data.column(name).to_pylist() for name in ("split", "labels"))
        if not is_multi_label and any(len(own or [0]) != 1 for own in sets):
            raise UserError(
                f"{self.options.root} has rows with several labels, and the run gives each row one."
            )
        numbers = [number for number, split in enumerate(splits) if split == "test"]
        rows = rows_of(table, numbers, has_text or reads_text)
        given = [[row.label] if sets[n] is None else sets[n] for n, row in zip(numbers, rows, strict=True)]
        label_of = self._labels(class_names_of(table), {each for own in given for each in own}, class_names)
        labels = [tuple(sorted({label_of[each] for each in own})) for own in given]
        return [
            replace(row, label=min(own, default=0), labels=own if is_multi_label else None)
            for row, own in zip(rows, labels, strict=True)
        ]

    def _labels(self, names: list[str], used: set[int], class_names: Sequence[str]) -> dict[int, int]:
        declared = self.options.class_names
        assert isinstance(declared, dict)
        known = names_as_declared({label: names[label] for label in sorted(used)}, declared)
        if others := [f"'{names[label]}'" for label, name in known.items() if name not in class_names]:
            raise UserError(
                f"{self.options.root} has labels that the run does not know: {first_few(others, 10)}. Its "
                f"classes are {first_few(class_names, 10)}. Take those rows out, or rename their labels."
            )
        numbers = {name: label for label, name in reversed(list(enumerate(class_names)))}
        return {label: numbers[str(name)] for label, name in known.items()}
