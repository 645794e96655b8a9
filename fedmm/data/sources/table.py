"""A user's table of pictures, texts, labels and sites, as a dataset."""

from collections.abc import Sequence
from pathlib import Path

import datasets
from pydantic import Field, field_validator

from fedmm.data.dataset_table import join_columns
from fedmm.data.fields import FieldValues, require_few_categories
from fedmm.data.rows import Inputs
from fedmm.data.sources.base import Contents
from fedmm.data.sources.own_data import OwnData, question_about, tell_of_unused_sites
from fedmm.data.tables.advice import setting
from fedmm.data.tables.cells import caseless
from fedmm.data.tables.columns import Cells
from fedmm.data.tables.flags import classes_of_flags
from fedmm.data.tables.lines import Line
from fedmm.data.tables.misread_labels import refuse_unclear_flags
from fedmm.data.tables.pairs import NoColumns, PairsTable, Reading
from fedmm.data.tables.splitting_columns import (
    ROLES,
    Candidate,
    Unread,
    split_column,
    splits_in,
    subject_column,
)
from fedmm.data.tables.unnamed_columns import advice_on_columns
from fedmm.data.tables.usable_columns import names_a_picture, settings_to_read
from fedmm.options import Location
from fedmm.utils.console import say, silenced
from fedmm.utils.errors import UserError, first_few, suggestion


class Table(OwnData):
    class Options(OwnData.Options, Reading):
        root: Location | None = Field(None, description="The table's file. A [plan](sites.md) has none.")
        field_values: dict[str, FieldValues] | None = Field(
            None, description="For a field, its `min` and `max`, or its categories; or else as in training."
        )
        label_separator: str | None = Field(
            None, min_length=1, description="Splits a cell into several labels."
        )

        @field_validator("field_values")
        @classmethod
        def _has_few_categories(cls, fields: dict[str, FieldValues] | None) -> dict[str, FieldValues] | None:
            require_few_categories(fields or {})
            return fields

    options: Options
    former_root: Path | None = None  # the data.image_root of a finished run
    inputs: Inputs | None = None  # if they are settled elsewhere
    deals_rows_out, ignoring_splits = True, "data.split=random"

    def load(self) -> datasets.Dataset:
        return self.contents(by_site=False).table

    def contents(self, by_site: bool) -> Contents:
        options, table = self.options, self._open()
        lines, findings = table.filled_lines(), table.findings
        self._check_columns(table, lines, by_site)
        if not lines:
            findings.settle()
            raise UserError(f"{options.root} has a header but no rows. Check how it was exported.")
        cells = table.cells(lines)
        labels, is_multi_label = self._labels_of(cells, table.unread(lines))
        self._find_split(table, lines)
        self._find_group(table, lines, len({name for own in labels for name in own or ()}))
        self._tell_of_columns(table, lines)
        table.check_pictures(cells)
        rows = table.rows(cells)
        sites, groups = (cells.names(role, options.exact_names) for role in ("client", "group"))
        splits = ["train"] * len(lines)
        if self._has_split(table):
            splits = splits_in(str(table.reading.columns.split), cells.values("split"))

        used = []
        for number, place in enumerate(cells.places):
            if labels[number] is None:
                findings.notice(place, "No label", "Such rows are left out.")
            elif rows[number].is_empty:
                findings.notice(
                    place,
                    "No input" if rows[number].is_record else "Neither a picture nor a text",
                    "Such rows are left out.",
                )
            else:
                used.append(number)
                if splits[number].lower() not in ROLES:
                    remedy = f"Write train, validation or test, or set {self.ignoring_splits}."
                    findings.error(place, "An unknown split", remedy, splits[number] or "blank")
                if by_site and not sites[number]:
                    findings.error(place, "No site", "Fill it in, or choose another partition.")
        findings.settle()
        tell_of_unused_sites(table.path.name, sites if self.deals_rows_out and not by_site else ())

        class_names = self._classes_among({name for number in used for name in labels[number] or ()})
        self.require_classes(class_names, "Check data.columns.label.")
        label_of = {name: label for label, name in enumerate(class_names)}
        roles = self.settle_splits({splits[number].lower() for number in used}, options.root)
        rows = [rows[number] for number in used]
        pairs = {
            "id": [row.id for row in rows],
            "image": [row.image and {"path": row.image.name} for row in rows],
        }
        if table.place_of("text") is not None:
            pairs["texts"] = [row.texts for row in rows]
        numbers = [[label_of[name] for name in labels[n] or ()] for n in used]
        columns = pairs | {
            **({"labels": numbers} if is_multi_label else {"label": [own[0] for own in numbers]}),
            "split": [roles[splits[n].lower()] for n in used],
            "site": [sites[n] or None for n in used],
            "group": [groups[n] or None for n in used],
        }
        return Contents.of(join_columns(columns, class_names), options.test_fraction)._replace(values=rows)

    def has_sites(self) -> bool:
        table = self._open()
        return table.place_of("client") is not None and any(
            table.cells(table.filled_lines()).values("client")
        )

    def has_label_lists(self) -> bool:
        if self.options.columns.flags:
            return len(self.options.columns.flags) > 1
        table = self._open()
        return any(isinstance(cell, list) for cell in table.cells(table.filled_lines()).label_cells(None))

    def evident_group(self) -> str | None:
        """The heading of the column that is read as the group, though no setting names it."""
        if self.options.columns.group or not self.has_new_rules:
            return None
        table = self._open()
        lines = table.filled_lines()
        with silenced():
            labels, _ = self._labels_of(table.cells(lines), {})
            self._find_split(table, lines)
            self._find_group(table, lines, len({name for own in labels for name in own or ()}))
        return table.reading.columns.group

    def _open(self) -> PairsTable:
        options, path = self.options, self.options.root
        if not path:
            raise UserError(
                "data.root is not set. Give the table's file; only a plan for real sites has none."
            )
        try:
            return PairsTable(
                path, options, ("label",), self.inputs, options.legacy, options.rules, self.former_root
            )
        except NoColumns as error:
            if self.inputs:
                raise
            raise UserError(f"{error}{advice_on_columns(path, options)}") from None

    def _labels_of(self, cells: Cells, unread: Unread) -> tuple[Sequence[list[str] | None], bool]:
        """Each row's labels, or None if it is unlabelled; and whether a row may have several."""
        options, label = self.options, self.options.columns.label
        if not isinstance(label, str):
            return cells.flagged(label), len(label) > 1
        sets = cells.label_sets(options.label_separator, options.exact_names)
        if sets:
            if all(len(own or ()) < 2 for own in sets):  # the separator may be the wrong one
                self.require_single_labels({name for own in sets for name in own or ()})
            return sets, True
        names = cells.names("label", options.exact_names)
        self.require_single_labels(set(names) - {""})
        if self.has_new_rules and not options.class_names:
            refuse_unclear_flags(options.root, label, names, unread)
        return [[name] if name else None for name in names], False

    def _classes_among(self, names: set[str]) -> list[str]:
        flags = self.options.columns.flags
        if len(flags) == 1:  # the class that is flagged comes second, as 1 does after 0
            return [name for name in classes_of_flags(flags) if name in names]
        if not self.options.class_names and (unused := [name for name in flags if name not in names]):
            say(f"No row has the label(s) {first_few(unused, 10)}, so they are not among the classes.")
        return sorted(names, key=lambda name: (caseless(name), name))

    def _has_split(self, table: PairsTable) -> bool:
        return self.options.split != "random" and table.place_of("split") is not None

    def _find_split(self, table: PairsTable, lines: Sequence[Line]) -> None:
        is_wanted = self.options.split != "random" and self.options.columns.split is not None
        if self.has_new_rules and is_wanted and table.place_of("split") is None:
            found = split_column(table.unread(lines))
            if found:
                self._settle(table, "split", found)

    def _find_group(self, table: PairsTable, lines: Sequence[Line], classes: int) -> None:
        if self.has_new_rules and not self.options.columns.group:
            found = subject_column(table.unread(lines), classes)
            if found:
                self._settle(table, "group", found)

    def _settle(self, table: PairsTable, role: str, found: Candidate) -> None:
        """Use a column that is evidently the group or the split, or ask whether it is."""
        ignored = self.options.columns.ignore
        if found.is_certain:
            table.use(role, found.heading)
            outcome = (
                "says which rows are held out" if role == "split" else "keeps each subject's rows together"
            )
            say(
                f"{table.path.name}: the column '{found.heading}' {outcome}, as data.columns.{role} would. "
                f"To ignore it, set {setting('data.columns.ignore', [*ignored, found.heading])}."
            )
        elif role == "split" or self.options.val_fraction or not self._has_split(table):
            raise question_about(table.path, role, found.heading, ignored)

    def _tell_of_columns(self, table: PairsTable, lines: Sequence[Line]) -> None:
        unread = table.unread(lines)
        self.tell_of_unread(table.path.name, unread, is_drawn=table.place_of("split") is None)
        if self.inputs:  # they are settled
            return
        read: dict[str, list[str]] = {"image": [], "text": [], "fields": []}
        for role, heading in self.options.columns.named():
            if role in read and table.sheet.place_of(heading) is not None:
                read[role].append(heading)
        if settings := settings_to_read(unread, read, table.has_picture):
            say(
                "Some could be inputs. Leave out any that is not known before the label is, and add: "
                + " ".join(settings)
            )

    def _needs(self, role: str, column: str) -> bool:
        return column != role or role == "group"

    def _check_columns(self, table: PairsTable, lines: Sequence[Line], by_site: bool) -> None:
        header, columns = table.sheet.header, self.options.columns
        places = [(role, name, table.sheet.place_of(name)) for role, name in columns.named()]
        absent = [(role, name) for role, name, place in places if place is None and self._needs(role, name)]
        if by_site and table.place_of("client") is None:
            absent.append(("client", columns.client or "client"))
        if absent:
            role, name = absent[0]
            raise UserError(
                f"{table.path} has no column '{name}'. Set data.columns.{role}. "
                f"{suggestion(name, filter(None, header))}"
            )
        # It is a table of texts, unless its pictures are under another heading.
        if columns.image == "image" and table.place_of("image") is None:
            for name, cells in table.unread(lines).items():
                if any(map(names_a_picture, cells)):
                    raise UserError(
                        f"{table.path} has no column 'image'. Set {setting('data.columns.image', name)}, "
                        "or data.columns.image=null to read no pictures."
                    )
