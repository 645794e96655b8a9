"""A user's table of pictures, texts, labels and sites, as a dataset."""

from collections.abc import Sequence

import datasets
from pydantic import Field

from fedmm.data.dataset_table import join_columns
from fedmm.data.fields import FieldValues
from fedmm.data.images.decoding import PICTURE
from fedmm.data.rows import Inputs
from fedmm.data.sources.base import Contents
from fedmm.data.sources.own_data import ROLES, OwnData, tell_of_unused_sites
from fedmm.data.tables.cells import caseless, text_of
from fedmm.data.tables.lines import Line
from fedmm.data.tables.pairs import PairsTable, Reading
from fedmm.options import Location
from fedmm.utils.errors import UserError, suggestion


class Table(OwnData):
    class Options(OwnData.Options, Reading):
        root: Location | None = Field(None, description="The table's file. A [plan](sites.md) has none.")
        field_values: dict[str, FieldValues] | None = Field(
            None, description="For a field, its `min` and `max`, or its categories; or else as in training."
        )
        label_separator: str | None = Field(
            None, min_length=1, description="Splits a cell into several labels."
        )

    options: Options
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
        table.check_pictures(cells)
        rows = table.rows(cells)
        sites, groups = (cells.names(role, options.exact_names) for role in ("client", "group"))
        sets = cells.label_sets(options.label_separator, options.exact_names)
        labels = sets or [[name] if name else None for name in cells.names("label", options.exact_names)]
        is_given = options.split != "random" and table.place_of("split") is not None
        splits = cells.values("split") if is_given else ["train"] * len(lines)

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

        class_names = sorted(
            {name for n in used for name in labels[n] or ()}, key=lambda name: (caseless(name), name)
        )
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
            **({"labels": numbers} if sets else {"label": [own[0] for own in numbers]}),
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
        table = self._open()
        return any(isinstance(cell, list) for cell in table.cells(table.filled_lines()).raw("label"))

    def _open(self) -> PairsTable:
        if not self.options.root:
            raise UserError(
                "data.root is not set. Give the table's file; only a plan for real sites has none."
            )
        return PairsTable(self.options.root, self.options, ("label",), self.inputs, self.options.legacy)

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
        unread = {
            name: [line.cells[place] for line in lines]
            for place, name in enumerate(header)
            if name and place not in {place for *_, place in places}
        }
        # It is a table of texts, unless its pictures are under another heading.
        for name, cells in (
            unread.items() if columns.image == "image" and table.place_of("image") is None else ()
        ):
            if any(PICTURE.fullmatch(text_of(cell)) for cell in cells):
                raise UserError(f"{table.path} has no column 'image'. Set data.columns.image={name}.")
        self.tell_of_unread(table.path.name, unread, is_drawn=table.place_of("split") is None)
