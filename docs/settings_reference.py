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
from fedmm.config.schema import Config, Layers
from fedmm.federation.optim import Optim
from fedmm.method import Method
from fedmm.options import Choice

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
HEADING = ["Key", "Default; range", "Meaning"]
WORDS = {
    dict: "mapping",
    int: "integer",
    float: "number",
    str: "text",
    bool: "boolean",
    Path: "path",
}
Entry = tuple[str, str, str]  # the default, the values that it takes, and its meaning


def shown(value: Any) -> str:
    plain = to_jsonable_python(value.as_posix() if isinstance(value, Path) else value)
    typed = yaml.safe_dump(plain, default_flow_style=True).splitlines()[0]
    return f"`{plain if isinstance(plain, str) else typed}`"


def takes(kind: Any, default: Any, rules: Iterable[Any] = ()) -> str:
    """All but what the default shows."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        more = (each for part in parts[1:] for each in getattr(part, "metadata", [part]))
        return takes(parts[0], default, [*rules, *more])
    if origin in (Union, UnionType):
        kinds = [takes(parts[0], default, rules), *(takes(part, default) for part in parts[1:])]
        return " or ".join(filter(None, kinds))
    if origin is Literal:
        return ", ".join(map(shown, parts)) if len(parts) > 1 else ""
    if origin in (list, tuple):
        return f"list of {takes(parts[0], None)}"
    if kind is NoneType:
        return "" if default is None else "`null`"
    return f"{WORDS[origin or kind] if default is None else ''} {bounds(rules)}".strip()


def bounds(rules: Iterable[Any]) -> str:
    keys = ("gt", "ge", "lt", "le", "multiple_of")
    given = {key: f"{getattr(rule, key):.10g}" for rule in rules for key in keys if hasattr(rule, key)}
    low, high = given.get("gt", given.get("ge")), given.get("lt", given.get("le"))
    step = f", a multiple of {given['multiple_of']}" if "multiple_of" in given else ""
    if high:
        return f"{'(' if 'gt' in given else '['}{low}, {high}{')' if 'lt' in given else ']'}{step}"
    return f"{'>' if 'gt' in given else '≥'}{low}{step}" if low else ""


def entries(section: type[BaseModel], prefix: str = "", given: Any = None) -> Iterator[tuple[str, Entry]]:
    for name, field in section.model_fields.items():
        default = getattr(given, name) if given else field.default
        if isinstance(default, Choice):
            yield f"{prefix}{name}.name", (shown(default.name), "", "See below.")
        elif isinstance(default, BaseModel):
            yield from entries(type(default), f"{prefix}{name}.", default)
        elif name != "name":
            typed = "required" if field.is_required() else shown(default)
            values = takes(field.annotation, default, field.metadata)
            yield prefix + name, (typed, values, meaning(section, name))


def row(key: str, entry: Entry) -> tuple[str, str, str]:
    default, values, about = entry
    return f"`{key}`", f"{default}; {values}" if values else default, about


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
        changed = [
            # A meaning is given once, where the key first appears.
            row(key, (*entry[:2], "" if inherited.get(key, "...")[2] == entry[2] else entry[2]))
            for key, entry in entries(options)
            if inherited.get(key) != entry
        ]
        if inherited and names[parent] != ["all"]:
            label += f", as {names[parent][0]}"
        rows += [(f"**{label}**",), *changed] if changed or inherited else []
    rest = f" These have no options of their own: {', '.join(bare)}." if bare else ""
    return [f"## {kind.capitalize()}s", "", f"Under {PLACES[kind]}.{rest}", "", *table(HEADING, rows)]


def optimisers() -> list[str]:
    keys, names, without = ["optimizer", "lr", "momentum", "weight_decay", "batch_size"], {}, []
    for name, (home, _) in registry.PARTS["method"].items():
        if not home.startswith("."):
            continue
        method = registry.find("method", name)
        if issubclass(method, Method):
            optim = Optim.model_validate(method.optim_defaults)
            values = (*(getattr(optim, key) for key in keys), optim.schedule.name, method.default_dropout)
            names.setdefault(tuple(map(shown, values)), []).append(f"`{name}`")
        else:
            without.append(f"`{name}`")
    rows = ((", ".join(own), *cells) for cells, own in names.items())
    heading = ["Method", *(f"`{key}`" for key in (*keys, "schedule", "missing.dropout"))]
    about = (
        "A method brings its own defaults for `optim` and `missing.dropout`. "
        f"A closed-form method ({', '.join(without)}) has none."
    )
    return ["## Optimisers", "", about, "", *table(heading, rows)]


def page() -> str:
    general = [row(key, entry) for key, entry in entries(Layers)]
    for key, (default, *rest) in entries(Config):
        is_methods = key.startswith(("optim.", "missing.dropout")) and key != "optim.accumulation"
        general.append(row(key, ("the method's" if is_methods else default, *rest)))
    lines = ["", "## General", "", *table(HEADING, general), *optimisers()]
    lines += [line for kind in PLACES for line in parts_of(kind)]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
