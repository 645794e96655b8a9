"""A user's table of pictures, texts, labels and sites, as a dataset."""

from collections.abc import Sequence

import datasets
from pydantic import Field

from fedmm.config.options import Location
from fedmm.data.dataset_table import join_columns
from fedmm.data.sources.base import Contents
from fedmm.data.sources.folders import PICTURE
from fedmm.data.sources.own_data import ROLES, OwnData, require_classes, usual_spellings
from fedmm.data.tables.columns import Columns
from fedmm.data.tables.pairs import PairsTable, Reading
from fedmm.data.tables.reading import key_of, text_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few, suggestion


class Table(OwnData):
    class Options(OwnData.Options, Reading):
        root: Location = Field(description="The table's file.")
        exact_names: bool = Field(
            False, description="Keep apart labels or sites that differ in case or spaces."
        )

    options: Options

    def load(self) -> datasets.Dataset:
        return self.contents(by_site=False).table

    def contents(self, by_site: bool) -> Contents:
        root = self.options.root
        table = PairsTable(root, self.options, all_of=("label",), one_of=("image", "text"))
        self._check_columns(table, by_site)
        if not table.sheet.lines:
            table.findings.settle()
            raise UserError(f"{root} has a header but no rows. Check how it was exported.")
        pairs, labels = table.columns(), self._names(table, "label")
        sites, splits = self._names(table, "client"), self._splits(table)

        used = []
        for number, (line, _) in enumerate(table.sheet.lines):
            if not labels[number]:
                table.findings.notice(line, "No label", "Such rows are left out.")
            elif not pairs["image"][number] and not pairs["texts"][number]:
                table.findings.notice(line, "Neither a picture nor a text", "Such rows are left out.")
            else:
                used.append(number)
                if splits[number].lower() not in ROLES:
                    remedy = "Write train, validation or test, or set data.split=random."
                    table.findings.error(line, "An unknown split", remedy, splits[number] or "blank")
                if by_site and not sites[number]:
                    table.findings.error(line, "No site", "Fill it in, or choose another partition.")
        table.findings.settle()

        class_names = sorted({labels[number] for number in used}, key=lambda name: (key_of(name), name))
        require_classes(class_names, root, "Check data.columns.label.")
        label_of = {name: label for label, name in enumerate(class_names)}
        roles = self.settle_splits({splits[number].lower() for number in used}, root)
        if table.place_of("text") is None:
            del pairs["texts"]
        columns = {name: [cells[n] for n in used] for name, cells in pairs.items()} | {
            "label": [label_of[labels[n]] for n in used],
            "split": [roles[splits[n].lower()] for n in used],
            "site": [sites[n] or None for n in used],
        }
        return Contents.of(join_columns(columns, class_names), self.options.test_fraction)

    def has_sites(self) -> bool:
        return any(
            PairsTable(self.options.root, self.options, ("label",), ("image", "text")).values("client")
        )

    def _check_columns(self, table: PairsTable, by_site: bool) -> None:
        header, places = table.sheet.header, {role: table.place_of(role) for role in Columns.model_fields}
        for role, name in self.options.columns:
            if places[role] is None and (name not in (role, None) or (role == "client" and by_site)):
                raise UserError(
                    f"{table.path} has no column '{name or role}'. Set data.columns.{role}. "
                    f"{suggestion(name or role, filter(None, header))}"
                )
        if places["image"] is None:  # a table of texts, unless its pictures are under another heading
            for place, name in enumerate(header):
                if any(PICTURE.fullmatch(text_of(line.cells[place])) for line in table.sheet.lines):
                    raise UserError(f"{table.path} has no column 'image'. Set data.columns.image={name}.")
        if others := [
            f"'{name}'" for place, name in enumerate(header) if name and place not in places.values()
        ]:
            say(f"{table.path.name}: columns that are not read: {first_few(others, 10)}. See data.columns.")

    def _splits(self, table: PairsTable) -> Sequence[str]:
        is_given = self.options.split != "random" and table.place_of("split") is not None
        return table.values("split") if is_given else ["train"] * len(table.sheet.lines)

    def _names(self, table: PairsTable, role: str) -> list[str]:
        """Spellings that differ only in case or spaces become the commonest of them."""
        names = table.values(role)
        if self.options.exact_names:
            return names
        usual = usual_spellings(names)
        for line, name in zip(table.sheet.lines, names, strict=True):
            if name != usual[name]:
                outcome = "Set data.exact_names=true if they are not the same."
                cause = f"Another spelling of a {role} is merged"
                table.findings.notice(line.number, cause, outcome, f"'{name}' with '{usual[name]}'")
        return [usual[name] for name in names]
