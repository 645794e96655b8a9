"""A labelled table whose classes are settled elsewhere: by a finished run, or by a federation's plan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fedmm.data.classes import names_as_declared
from fedmm.data.dataset_table import class_names_of
from fedmm.data.images.checking import look_of
from fedmm.data.rows import Inputs, Picture, Row
from fedmm.data.sources.own_data import question_about
from fedmm.data.sources.table import Table
from fedmm.data.tables.pairs import PairsTable
from fedmm.data.tables.splitting_columns import ROLES, Candidate
from fedmm.utils.console import silenced
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import derive_seed, digest


class DeclaredTable(Table):
    """Its `class_names` say what each label is called. It may lack any class, and either modality."""

    deals_rows_out, ignoring_splits = False, "data.columns.split=null"
    finds_groups = False  # as a simulation does. At sites, only the plan names the group
    takes_unknown_labels = False  # if so, their rows are set aside in `unknown_rows`, by split

    def __init__(self, options: Any, renamed: Sequence[str], inputs: Inputs | None = None) -> None:
        """Of the columns that its options name, only those `renamed` for this very table must be here."""
        super().__init__(options)
        self.renamed, self.inputs = renamed, inputs
        self.unknown_labels: list[str] = []
        self.unknown_rows = defaultdict[str, list[Row]](list)

    def _needs(self, role: str, column: str) -> bool:
        return role in self.renamed

    def settle_splits(self, names: Iterable[str], where: object) -> dict[str, str | None]:
        return {name: ROLES[name] for name in names}

    def has_splits(self) -> bool:
        table = self._open()
        if table.place_of("split") is None:
            with silenced():
                self._find_split(table, table.filled_lines())
        return self._has_split(table)

    def _settle(self, table: PairsTable, role: str, found: Candidate) -> None:
        """Rows that are only scored raise no question."""
        if found.is_certain and (role == "split" or self.finds_groups):
            super()._settle(table, role, found)

    def rows_by_split(
        self, class_names: Sequence[str], is_multi_label: bool, reads_text: bool
    ) -> dict[str, list[Row]]:
        """As the table marks them. Without a split column, all are `train`."""
        contents = self.contents(by_site=False)
        table = contents.table
        splits, sets = (table.data.column(name).to_pylist() for name in ("split", "labels"))
        if not is_multi_label and any(own is not None and len(own) != 1 for own in sets):
            raise UserError(
                f"{self.options.root} has rows with several labels, and the model gives a row one. "
                "A plan says that a row may have several by setting data.label_separator."
            )
        label_of, found = self._labels(class_names_of(table), class_names), defaultdict(list)
        for row, own, split in zip(contents.rows(None, reads_text), sets, splits, strict=True):
            given = [row.label] if own is None else own
            labels = tuple(sorted({label_of[each] for each in given if each in label_of}))
            row = row.read_by(self.options.rules)
            if not labels and not is_multi_label:
                self.unknown_rows[split].append(row.unlabelled())
                continue
            found[split].append(
                replace(row, label=min(labels, default=0), labels=labels if is_multi_label else None)
            )
        return dict(found)

    def _labels(self, names: list[str], class_names: Sequence[str]) -> dict[int, int]:
        declared = self.options.class_names
        renamed = {name: name for name in class_names} | (declared if isinstance(declared, dict) else {})
        known = names_as_declared(dict(enumerate(names)), renamed)
        self.unknown_labels = [names[label] for label, name in known.items() if name not in class_names]
        if self.unknown_labels and not self.takes_unknown_labels:
            others = [f"'{name}'" for name in self.unknown_labels]
            raise UserError(
                f"{self.options.root} has labels that the model does not know: {first_few(others, 10)}. Its "
                f"classes are {first_few(class_names, 10)}. Take those rows out, rename their labels, "
                "or, at a site, have the classes added to the plan."
            )
        numbers = {name: label for label, name in reversed(list(enumerate(class_names)))}
        return {label: numbers[name] for label, name in known.items() if name in numbers}


class SiteTable(DeclaredTable):
    """One that is trained on."""

    def _settle(self, table: PairsTable, role: str, found: Candidate) -> None:
        if role == "group":  # all sites must agree on it, since a guarantee then covers a group
            ignored = self.options.columns.ignore
            raise question_about(table.path, role, found.heading, ignored, by="have the plan set")
        Table._settle(self, table, role, found)


def content_of(row: Row) -> str | tuple[str, ...]:
    """What tells a row from others, whatever its label and its place in the table."""
    if not row.is_record:
        return look_of(row.image) if row.image else row.texts
    # Any one input may be a placeholder or a stock phrase, so all of them count.
    cells = ([*map(look_of, own.each)] if isinstance(own, Picture) else own for own in row.values.values())
    return digest(dict(zip(row.values, cells, strict=True)))


def drawn_singly(
    rows: Sequence[Row], share: float | None, seed: int, purpose: str
) -> tuple[list[Row], list[Row]]:
    """Those that are kept, and about that share held out. No row's side depends on another's being there."""
    sides: tuple[list[Row], list[Row]] = [], []
    for row in rows:
        unit = row.group or content_of(row)
        sides[derive_seed(seed, purpose, unit) % 10_000 < 10_000 * (share or 0)].append(row)
    return sides
