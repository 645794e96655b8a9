"""How the benchmark datasets lie on disk: the model of benchmarks.yaml, and the readers that it names."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from fedmm.data.sources.folders import Group, class_groups, inside_domain, visible_entries
from fedmm.data.sources.roots import COOP
from fedmm.utils.errors import UserError, first_few

Listed = tuple[str, Any, str, str]  # split, class key, class name, file


@dataclass(frozen=True)
class Layout:
    """Where one `data.split` finds its rows. `class_folders` and `lists` go by the split of their rows."""

    coop: str | None = None  # a split_zhou_*.json
    coop_val: str = "validation"  # where CoOp took its validation rows from the authors' training list
    lists: dict[str, str] = field(default_factory=dict)  # text files, a picture a line
    line: str = ""  # with the groups `file`, `name` and, where the classes are numbered, `label`
    file: str = "{}"  # from a line's `file` to its path among the pictures
    class_folders: dict[str, str] = field(default_factory=dict)  # among the pictures
    skip: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    needs: dict[str, str | None] = field(default_factory=dict)  # other paths, and their home if it is another
    test_rows: tuple[int, int] | None = None  # a paper's, of so many in all: the split is drawn in that share


@dataclass(frozen=True)
class Names:
    """A text file that gives each class key a name."""

    file: str
    line: str
    home: str | None = None


@dataclass(frozen=True)
class Benchmark:
    title: str
    home: str
    folders: tuple[str, ...]  # its own folder, as CoOp, torchvision and its archive name it
    splits: dict[str, Layout]
    pictures: str = "."
    domains: dict[str, str] = field(default_factory=dict)  # name -> its pictures, in place of `pictures`
    markers: tuple[str, ...] = ()  # other paths that a copy has
    names: Names | None = None
    templates: dict[str, str] = field(default_factory=dict)
    torchvision: str | None = None  # the class that downloads it
    keeps_short_classes: bool = False

    def lacking(self, folder: Path, layout: Layout, domains: Sequence[str] = ()) -> dict[str, str]:
        """The paths that `read` needs and the folder lacks, and where each comes from."""
        needs = dict.fromkeys(self.markers, self.home)
        for domain, pictures in self._picture_paths(domains):
            needs[pictures] = self.home
            if found := _locate(folder, pictures):
                inner = found.relative_to(folder)
                needs |= {(inner / path).as_posix(): self.home for path in layout.class_folders.values()}
            needs |= {path.format(domain=domain): self.home for path in layout.lists.values()}
        needs |= {path: url or self.home for path, url in layout.needs.items()}
        if layout.coop:
            needs[layout.coop] = COOP
        if self.names:
            needs[self.names.file] = self.names.home or self.home
        return {path.split("|")[0]: url for path, url in needs.items() if not _locate(folder, path)}

    def read(self, folder: Path, layout: Layout, domains: Sequence[str] = ()) -> list[Group]:
        groups = []
        for domain, path in self._picture_paths(domains):
            pictures, prefix = _require(folder, path), f"{domain}/" if domain else ""
            for split, inner in layout.class_folders.items():
                parent = inside_domain(pictures) if domain else pictures / inner
                found = class_groups(parent, prefix if inner == "." else f"{prefix}{inner}/", split, domain)
                if not found:
                    raise UserError(
                        f"{parent} has no class folders with pictures. Unpack {self.title} in full, "
                        "and give each class its own folder."
                    )
                groups += [group for group in found if group.key not in layout.skip]
            listed = defaultdict(list)
            for split, key, name, file in _read_indexes(folder, layout, domain):
                listed[split, key, name].append(file)
            present = cache(_file_names)
            for (split, key, name), paths in listed.items():
                checked = partial(self._checked, pictures, paths, present)
                groups.append(Group(key, name, pictures, checked, prefix, split, domain))
        names = self._read_names(folder, groups) if self.names else layout.rename
        return [replace(group, name=names.get(group.name, group.name)) for group in groups]

    def _picture_paths(self, domains: Sequence[str]) -> list[tuple[str | None, str]]:
        return [(domain, self.domains[domain]) for domain in domains] or [(None, self.pictures)]

    def _checked(self, folder: Path, paths: list[str], present: Any) -> list[str]:
        # One listing a folder is far quicker than one look-up a file, above all on a network drive.
        parts = (path.rpartition("/") for path in paths)
        if absent := [
            inner + slash + name for inner, slash, name in parts if name not in present(folder, inner)
        ]:
            raise UserError(
                f"{folder} lacks pictures that its index lists: {first_few(absent)}. "
                f"Unpack {self.title} in full ({self.home})."
            )
        return paths

    def _read_names(self, folder: Path, groups: list[Group]) -> dict[str, str]:
        assert self.names
        path = folder / self.names.file
        names = {line["key"]: line["name"] for line in _read_lines(path, self.names.line)}
        if unnamed := sorted({group.key for group in groups} - names.keys()):
            raise UserError(
                f"{path} has no name for {first_few(unnamed)}. Move what is not a class of {self.title} "
                f"away, or download the file again ({self.names.home or self.home})."
            )
        return names


@cache
def benchmarks() -> dict[str, Benchmark]:
    described = yaml.safe_load(files("fedmm.data.sources").joinpath("benchmarks.yaml").read_bytes())
    return TypeAdapter(dict[str, Benchmark]).validate_python(described)


def read_coop_split(path: Path, val: str = "validation") -> list[Listed]:
    try:
        lists = json.loads(path.read_bytes())
        return [
            (split, int(label), str(name), str(file))
            for key, split in (("train", "train"), ("val", val), ("test", "test"))
            for file, label, name in lists[key]
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"{path} is not one of CoOp's split files ({type(error).__name__}: {error}). "
            f"Download it again ({COOP})."
        ) from error


def _read_indexes(folder: Path, layout: Layout, domain: str | None) -> Iterator[Listed]:
    if layout.coop:
        yield from read_coop_split(folder / layout.coop, layout.coop_val)
    for split, path in layout.lists.items():
        for line in _read_lines(_require(folder, path.format(domain=domain)), layout.line):
            key = int(line["label"]) if "label" in line else line["name"]
            yield split, key, line["name"], layout.file.format(line["file"])


def _read_lines(path: Path, pattern: str) -> Iterator[dict[str, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path} as UTF-8 text: {error}. Download it again.") from error
    if not lines:
        raise UserError(f"{path} is empty. Download it again.")
    parse = re.compile(pattern).fullmatch
    for line in filter(None, map(str.strip, lines)):
        if not (match := parse(line)):
            raise UserError(f"{path} is damaged at the line '{line[:80]}'. Download it again.")
        yield match.groupdict()


def _file_names(folder: Path, inner: str) -> set[str]:
    return {entry.name for entry in visible_entries(folder / inner)} if (folder / inner).is_dir() else set()


def _locate(folder: Path, alternatives: str) -> Path | None:
    for path in alternatives.split("|"):
        if path == "." or any(folder.glob(path)):
            return folder / path
    return None


def _require(folder: Path, alternatives: str) -> Path:
    path = _locate(folder, alternatives)
    assert path, "`lacking` is asked first"
    return path
