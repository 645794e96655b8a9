"""Writes the tables of settings.md from the settings' own types: python docs/settings_reference.py"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from fedmm import registry
from fedmm.config.options import Choice
from fedmm.config.schema import Config
from fedmm.federation.optim import Optim

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- The rest is written by docs/settings_reference.py. -->\n"
PLACES = {
    "method": "`method`",
    "dataset": "`data`",
    "generator": "`completion.image` or `completion.text`",
    "partition": "`partition`",
    "aggregator": "`aggregator`",
    "schedule": "`optim.schedule`",
    "scenario": "`scenario`",
}
WORDS = {
    int: "whole number",
    float: "number",
    str: "text",
    bool: "true or false",
    Path: "path",
    NoneType: "null",
}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤", "multiple_of": "divisible by"}
Entry = tuple[str, str, str]  # the default, the values that it takes, and its meaning


def shown(value: Any) -> str:
    plain = to_jsonable_python(value.as_posix() if isinstance(value, Path) else value)
    typed = yaml.safe_dump(plain, default_flow_style=True).splitlines()[0]
    return f"`{plain if isinstance(plain, str) else typed}`"


def takes(kind: Any, rules: Iterable[Any] = ()) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return takes(
            parts[0], [*rules, *(each for part in parts[1:] for each in getattr(part, "metadata", [part]))]
        )
    if origin in (Union, UnionType):
        return ", or ".join([takes(parts[0], rules), *map(takes, parts[1:])])
    if origin is Literal:
        return ", ".join(map(shown, parts))
    if origin in (list, tuple):
        return f"list, each a {takes(parts[0])}"
    bounds = [
        f"{sign} {getattr(rule, key):,.10g}"
        for rule in rules
        for key, sign in BOUNDS.items()
        if hasattr(rule, key)
    ]
    return f"{WORDS[kind]} {', '.join(bounds)}".strip()


def entries(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Entry]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Choice):
            yield f"{prefix}{name}.name", (shown(field.default.name), "a name", "Its options are below.")
        elif isinstance(field.default, BaseModel):
            yield from entries(type(field.default), f"{prefix}{name}.")
        elif name != "name":
            default = "required" if field.is_required() else shown(field.default)
            yield prefix + name, (default, takes(field.annotation, field.metadata), meaning(section, name))


def meaning(section: type[BaseModel], name: str) -> str:
    """A part that only changes a default keeps its parent's description."""
    fields: list[FieldInfo | None] = [getattr(each, "model_fields", {}).get(name) for each in section.__mro__]
    return next((field.description for field in fields if field and field.description), "")


def table(heading: list[str], rows: Iterable[Iterable[str]]) -> list[str]:
    return [
        *(
            f"| {' | '.join(cells)} |".replace("  ", " ")
            for cells in (heading, ["---"] * len(heading), *rows)
        ),
        "",
    ]


def parts_of(kind: str) -> list[str]:
    """Each part lists only what it adds to, or changes in, the nearest one above it."""
    names: dict[type[BaseModel], list[str]] = {registry.load(registry.CONTRACTS[kind]).Options: ["all"]}
    bare, rows = [], []
    for name, (home, _) in registry.PARTS[kind].items():
        if home.startswith("."):
            options = registry.find(kind, name).Options
            (bare if options is next(iter(names)) else names.setdefault(options, [])).append(f"`{name}`")
    for options, own in names.items():
        parent = next((each for each in options.__mro__[1:] if each in names), Choice)
        inherited, label = dict(entries(parent)), ", ".join(own)
        changed = [(f"`{key}`", *entry) for key, entry in entries(options) if inherited.get(key) != entry]
        if inherited and names[parent] != ["all"]:
            changed.insert(0, (f"as {names[parent][0]}", "", "", ""))
        rows += [("" if number else label, *cells) for number, cells in enumerate(changed)]
    rest = f" These have no options of their own: {', '.join(bare)}." if bare else ""
    heading = ["Name", "Key", "Default", "Takes", "Meaning"]
    return [f"## {kind.capitalize()}s", "", f"Under {PLACES[kind]}.{rest}", "", *table(heading, rows)]


def optimisers() -> list[str]:
    keys, names = ["optimizer", "lr", "momentum", "weight_decay", "batch_size"], {}
    for name, (home, _) in registry.PARTS["method"].items():
        if home.startswith("."):
            optim = Optim.model_validate(registry.find("method", name).optim_defaults)
            cells = (*(shown(getattr(optim, key)) for key in keys), shown(optim.schedule.name))
            names.setdefault(cells, []).append(f"`{name}`")
    rows = ((", ".join(own), *cells) for cells, own in names.items())
    heading = ["Method", *(f"`{key}`" for key in (*keys, "schedule"))]
    return ["## Optimisers", "", "A method brings its own defaults for `optim`.", "", *table(heading, rows)]


def page() -> str:
    general = (
        (
            f"`{key}`",
            "the method's" if key.startswith("optim.") and "accumulation" not in key else default,
            *rest,
        )
        for key, (default, *rest) in entries(Config)
    )
    lines = ["", "## General", "", *table(["Key", "Default", "Takes", "Meaning"], general), *optimisers()]
    lines += [line for kind in PLACES for line in parts_of(kind)]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
