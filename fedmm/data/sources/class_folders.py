"""A user's own pictures, in a folder a class."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import datasets
from pydantic import Field

from fedmm.data.dataset_table import join_columns
from fedmm.data.images.decoding import PICTURE
from fedmm.data.images.dicom import DICOM_SUFFIXES
from fedmm.data.sources.base import chosen_domains
from fedmm.data.sources.folders import (
    Group,
    class_groups,
    clean_name,
    inside_domain,
    is_picture,
    list_columns,
    others_under,
    picture_folders,
    visible_entries,
)
from fedmm.data.sources.own_data import OwnData
from fedmm.data.tables.cells import key_of
from fedmm.data.tables.splitting_columns import ROLES
from fedmm.options import Location
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few

HELD_OUT = re.compile(r"(?<![a-z])(test(ing|set)?|val(id(ation)?)?)(?![a-z])", re.IGNORECASE)


class Folder(OwnData):
    class Options(OwnData.Options):
        root: Location = Field(description="The pictures' folder.")

    options: Options
    shape: ClassVar[str] = "<class>/<picture> or train/<class>/<picture>"

    def load(self) -> datasets.Dataset:
        groups = self.groups()
        if self.options.rules == 1:
            groups = _without(groups, _is_dicom)
        if self.options.legacy:
            groups = _without(groups, lambda name: name.lower().endswith((".heic", ".heif")))
        elif not self.options.exact_names:
            groups = self._with_one_spelling(groups)
        root, (columns, class_names) = self.options.root, list_columns(groups, self.options.classes)
        if others := [
            Path(file).relative_to(root) for file in others_under(root) if Path(file).parent != root
        ]:
            kinds = Counter(file.suffix.lower() or "no suffix" for file in others).most_common()
            say(
                f"{root}: leaving out {len(others):,} file(s) of a kind that fedmm does not read "
                f"({first_few((f'{count:,} {kind}' for kind, count in kinds), 5)}): {first_few(others)}."
            )
        self.require_classes(class_names, f"Set data.root to a folder with {self.shape}.")
        trained = {group.key for group in groups if group.split in ("train", None)}
        if untrained := sorted({group.key for group in groups} - trained):
            say(f"Warning: some class folders have no training pictures: {first_few(untrained)}.")
        return join_columns(columns, class_names)

    def groups(self) -> list[Group]:
        return self.groups_in(self.options.root, None)

    def _with_one_spelling(self, groups: list[Group]) -> list[Group]:
        """A class may have a folder in each split and domain."""
        usual: dict[str, str] = {}
        for name, _ in Counter(group.name for group in groups).most_common():
            usual.setdefault(key_of(clean_name(name)), name)
        names = {group.name: usual[key_of(clean_name(group.name))] for group in groups}
        if merged := [f"'{name}' with '{own}'" for name, own in names.items() if name != own]:
            say(
                f"{self.options.root}: other spellings of a class are merged: {first_few(merged)}. "
                "Set data.exact_names=true if they are not the same."
            )
        return [replace(group, key=names[group.name], name=names[group.name]) for group in groups]

    def _refuse_misplaced_tests(self, children: list[Path]) -> None:
        """As in `test_set/<class>`, `<class>/test`, or `test/<class>` beside the classes."""
        inner = {child: picture_folders(child) for child in children}
        uses = Counter(each.name for child, own in inner.items() for each in (child, *own))
        for child, own in inner.items():
            found = [each for each in own if ROLES.get(each.name.lower()) == "test"]
            found = found if self.options.split != "random" else []
            found += [child for each in own if uses[each.name] > 1 and HELD_OUT.search(child.name)]
            if found:
                raise UserError(
                    f"{found[0]} seems to hold test pictures, which would be trained on. "
                    "Lay them out as train/<class>/<picture> and test/<class>/<picture>."
                )

    def groups_in(self, folder: Path, domain: str | None) -> list[Group]:
        children = picture_folders(folder)
        # `train` can be a class too, beside `bus` and `car`. Only a split has class folders of its own.
        nested = {ROLES.get(child.name.lower()) for child in children if picture_folders(child)}
        if "train" not in nested and (not nested or any(each.name.lower() not in ROLES for each in children)):
            self._refuse_misplaced_tests([] if self.options.legacy else children)
            return self._classes_in(folder, domain)
        by_split = {child.name: self._classes_in(child, domain) for child in children}
        roles = self.settle_splits((name for name, groups in by_split.items() if groups), folder)
        return [replace(group, split=role) for name, role in roles.items() for group in by_split[name]]

    def _classes_in(self, folder: Path, domain: str | None) -> list[Group]:
        if loose := [entry.name for entry in visible_entries(folder) if is_picture(entry)]:
            say(f"{folder}: leaving out pictures that are in no class folder: {first_few(loose)}.")
        prefix = "".join(f"{part}/" for part in folder.relative_to(self.options.root).parts)
        return class_groups(folder, prefix, None, domain)


def _is_dicom(name: str) -> bool:
    """Of the files that are listed, only these may lack a picture's extension."""
    return name.lower().endswith(DICOM_SUFFIXES) or not PICTURE.fullmatch(name)


def _without(groups: list[Group], is_unseen: Callable[[str], bool]) -> list[Group]:
    """Earlier rules do not see some kinds of file."""
    files = ([name for name in each.files() if not is_unseen(name)] for each in groups)
    return [replace(group, files=own.copy) for group, own in zip(groups, files, strict=True) if own]


class Domains(Folder):
    class Options(Folder.Options):
        domains: tuple[str, ...] | None = Field(None, min_length=1, description="If unset, all of them.")

    options: Options
    shape = "<domain>/<class>/<picture>"

    def groups(self) -> list[Group]:
        root = self.options.root
        domains = chosen_domains(self.options.domains, [folder.name for folder in picture_folders(root)])
        groups = []
        for domain in domains:
            if not (found := self.groups_in(inside_domain(root / domain), domain)):
                raise UserError(
                    f"{root / domain} has no class folders. Set data.root to a folder with {self.shape}, "
                    "or list the domains to use in data.domains."
                )
            groups += found
        return groups
