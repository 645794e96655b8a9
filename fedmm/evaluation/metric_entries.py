"""The entries of the setting `metrics`. To read them imports nothing, and runs nothing."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue, TypeAdapter

from fedmm.options import Location

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
LIBRARYS_OWN = re.compile(r"(evaluate-metric/)?\w+")
OUR_KEYS = ("name", "config_name", "as")  # the others are arguments of `compute`
Entry = str | dict[str, Any]


@dataclass(frozen=True)
class MetricEntry:
    name: str  # on the hub, or a script's absolute path
    config_name: str | None
    alias: str | None  # what its score is to be called
    arguments: dict[str, Any]

    @classmethod
    def of(cls, entry: Entry) -> "MetricEntry":
        given: dict[str, Any] = {"name": entry} if isinstance(entry, str) else entry
        arguments = {key: value for key, value in given.items() if key not in OUR_KEYS}
        return cls(given["name"], given.get("config_name"), given.get("as"), arguments)

    @property
    def is_script(self) -> bool:
        return self.name.endswith(".py")

    @property
    def is_foreign_code(self) -> bool:
        """Anyone may write a script, or put a metric on the hub under their own name."""
        return not LIBRARYS_OWN.fullmatch(self.name)

    @property
    def title(self) -> str:
        return PurePath(self.name).name if self.is_script else self.name


def _located(name: str) -> str:
    """A script's path becomes absolute, so that a run's config.yaml finds it from any directory."""
    in_folder = str(PurePath(name) / f"{PurePath(name).name}.py")
    if not name.endswith(".py") and os.path.isfile(os.path.expanduser(in_folder)):  # noqa: PTH111, PTH113
        if LIBRARYS_OWN.fullmatch(name):  # the folder may have come with someone else's run
            raise ValueError(
                f"the library would run {in_folder} in place of the hub's '{name}'. "
                "Give that path if you mean it, or work in another folder"
            )
        name = in_folder
    if name.endswith(".py"):
        script = PurePath(name)
        return str(TypeAdapter(Location).validate_python(str(script.parent)) / script.name)
    if not HUB_NAME.fullmatch(name):
        raise ValueError(f"{name!r:.200} is neither a metric's name nor the path of a .py script")
    return name


def _checked(entry: Any) -> Entry:
    if isinstance(entry, str | PurePath):
        return _located(str(entry))
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str | PurePath):
        raise ValueError(
            f"give a name, a script or a mapping such as {{name: f1, average: macro}}, not {entry!r:.200}"
        )
    for key in ("config_name", "as"):
        if key in entry and not (isinstance(entry[key], str) and entry[key]):
            raise ValueError(f"`{key}` must be a text, not {entry[key]!r:.200}")
    name = _located(str(entry["name"]))
    return entry | {"name": name} if len(entry) > 1 else name


def _listed(given: Any) -> Any:
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list | tuple):
        return [_checked(entry) for entry in given]
    return () if given is None else given


MetricEntries = Annotated[tuple[str | dict[str, JsonValue], ...], BeforeValidator(_listed)]
