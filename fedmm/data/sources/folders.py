"""Pictures on disk, listed class by class without being opened."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fedmm.data.images.decoding import PICTURE
from fedmm.data.images.dicom import is_dicom_file
from fedmm.utils.errors import UserError

LITTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Group:
    """The pictures of one class in one split and domain. Classes are numbered in the order of their keys."""

    key: Any
    name: str
    folder: Path
    files: Callable[[], Iterable[str]]  # relative to the folder; not called for a class that is left out
    id_prefix: str = ""
    split: str | None = None
    domain: str | None = None


def clean_name(name: str) -> str:
    return " ".join(name.replace("_", " ").split())


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if entry.name[0] != "." and entry.name != "__MACOSX"]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Check data.root and its rights.") from error
    return sorted(kept, key=lambda entry: entry.name)


def is_picture(entry: os.DirEntry[str]) -> bool:
    return entry.is_file() and (bool(PICTURE.fullmatch(entry.name)) or is_dicom_file(Path(entry.path)))


def pictures_under(folder: Path | str, prefix: str = "") -> Iterator[str]:
    for entry in visible_entries(folder):
        if is_picture(entry):
            yield prefix + entry.name
        elif entry.is_dir():
            yield from pictures_under(entry.path, f"{prefix}{entry.name}/")


def others_under(folder: Path | str) -> Iterator[str]:
    """The files that `pictures_under` passes over."""
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from others_under(entry.path)
        elif not is_picture(entry) and entry.name.lower() not in LITTER:
            yield entry.path


def picture_folders(folder: Path) -> list[Path]:
    """The folders in `folder` that hold a picture, at any depth."""
    children = [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]
    return [child for child in children if _holds_picture(child)]


def _holds_picture(folder: Path) -> bool:
    # Unlike `pictures_under`, this stops at the first one, without reading a long folder to its end.
    if os.access(folder, os.R_OK):
        with os.scandir(folder) as entries:
            if any(entry.name[0] != "." and is_picture(entry) for entry in entries):
                return True
    return any(pictures_under(folder))


def inside_domain(folder: Path) -> Path:
    """Where a domain's classes are: Office-31 wraps them in `images/`."""
    children = picture_folders(folder)
    return children[0] if [child.name.lower() for child in children] == ["images"] else folder


def class_groups(folder: Path, id_prefix: str, split: str | None, domain: str | None) -> list[Group]:
    return [
        Group(own.name, own.name, own, partial(pictures_under, own), f"{id_prefix}{own.name}/", split, domain)
        for own in picture_folders(folder)
    ]


def list_columns(groups: list[Group], classes: int | None) -> tuple[dict[str, Any], list[str]]:
    """What `join_columns` takes: the rows of the first `classes` classes, and the names of all."""
    names = {group.key: clean_name(group.name) for group in sorted(groups, key=lambda group: group.key)}
    label_of = {key: label for label, key in enumerate(list(names)[:classes])}
    columns: dict[str, Any] = {name: [] for name in ("id", "image", "label", "split", "domain")}
    for group in groups:
        if group.key in label_of:
            files, folder = list(group.files()), str(group.folder)
            columns["id"] += [group.id_prefix + file for file in files]
            columns["image"] += [{"path": f"{folder}/{file}"} for file in files]
            columns["label"] += [label_of[group.key]] * len(files)
            columns["split"] += [group.split] * len(files)
            columns["domain"] += [group.domain] * len(files)
    return columns, list(names.values())
