"""From what the user typed, `[CONFIG] [key=value ...]`, to a Config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedmm import registry
from fedmm.config import defaults
from fedmm.config.migration import migrate_settings
from fedmm.config.schema import Config, Layers, method_named, nested, overlay
from fedmm.config.trust import importing_only, no_code, require_trusted_metrics, users_own_code
from fedmm.config.yaml_text import from_yaml
from fedmm.data.sources.table import Table
from fedmm.data.tables.reading import TABLE_SUFFIXES
from fedmm.options import as_section, build
from fedmm.utils import limits
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, suggestion

# A list, a quoted text or a section. A template such as "{label}, {text}" is none of these.
STRUCTURED = re.compile(r"""[\['"]|\{\s*(\}$|["']?\w+["']?\s*:)""")
# A heading whose lines are all commented out reads as null.
SECTIONS = ("missing", "completion", "encoders", "federation", "optim", "privacy", "speed")
RUN_FILES = ("results.json", "model.safetensors", "checkpoint.safetensors", "rounds.jsonl", "completion.json")
HEADING = "# Written by fedmm: every setting of this run."  # of a run's config.yaml


def file_and_overrides(words: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    has_file = words and ("=" not in words[0] or os.path.isfile(words[0]))  # noqa: PTH113
    return (words[0], words[1:]) if has_file else (None, words)


def load_config(
    words: Sequence[str], trust_code: bool = False, earlier: Mapping[str, Any] | None = None
) -> Config:
    """`trust_code` lets a run's own config.yaml, or a plan, import code that may have been sent with it."""
    name, overrides = file_and_overrides(words)
    if name is None:
        typed = defaults.extended(read_overrides(words, tell=lambda _: None))
        data = as_section(typed.get("data"))
        dataset = data.get("name", "demo") if isinstance(data, dict) else "demo"
        if dataset == "demo":
            return load_config(["demo", *words])
        return resolve({"output": f"runs/{str(dataset).rpartition(':')[2]}"}, words)
    path = Path(name).expanduser()
    output = {"output": f"runs/{path.stem}"}
    if path.suffix.lower() in TABLE_SUFFIXES:
        return resolve(output | {"data": {"name": "table", "root": name}}, overrides)
    settings = output | read_settings(name, registry.presets())
    if trust_code or not (_is_a_runs(path) or _is_a_plan(settings)):
        return resolve(settings, overrides, earlier)
    with importing_only(users_own_code(path.parent), name, overrides):
        config = resolve(settings, overrides, earlier)
    if "metrics" not in read_overrides(overrides, tell=lambda _: None):  # a typed list replaces the run's
        require_trusted_metrics(config.metrics, no_code, name)
    return config


def _is_a_runs(path: Path) -> bool:
    if not path.is_file():
        return False
    return path.read_bytes().startswith(HEADING.encode()) or any(
        path.with_name(each).exists() for each in RUN_FILES
    )


def _is_a_plan(settings: Mapping[str, Any]) -> bool:
    """It declares a table's classes, and leaves the table to each site."""
    data = settings.get("data")
    if not isinstance(data, dict) or data.get("name") != "table" or data.get("root"):
        return False
    columns = data.get("columns")
    has_flags = isinstance(columns, dict) and isinstance(columns.get("label"), list)
    return has_flags or bool(data.get("class_names"))


def resolve(
    settings: Mapping[str, Any], overrides: Sequence[str] = (), earlier: Mapping[str, Any] | None = None
) -> Config:
    """The one way from settings to a Config, so the same settings mean the same however they were given.

    `earlier` has, by dotted key, settings of format 1 that these are meant to continue.
    """
    if "grid" in settings:
        raise UserError("These settings have a grid, which makes them a suite. Run it with fedmm compare.")
    own = migrate_settings(settings) if settings.get("format") == 1 else dict(settings)
    changes = read_overrides(overrides)
    written = defaults.extended(own, changes.pop("extends", None))
    given = _with_launchers_precision(overlay(written, changes, tell=say))
    per_method = validate({"per_method": given.pop("per_method", None)}, Layers).per_method or {}
    given = {key: value for key, value in given.items() if value is not None or key not in SECTIONS}

    is_table = defaults.dataset_named(given) == "table"
    beneath = defaults.table_defaults() if is_table else {}
    method = method_named(overlay(beneath, given))
    for_method = defaults.method_settings(per_method, method)
    config = validate(overlay(overlay(beneath, for_method), given))
    earlier = earlier or defaults.format_1_settings(config.output)
    begun_with = defaults.defaults_taken_by(earlier, method, config.data.name)
    if begun_with:
        as_begun = overlay(overlay(overlay(beneath, begun_with), for_method), given)
        config = validate(defaults.with_former_encoders(as_begun))

    has_usual_unit = "unit" not in config.privacy.model_fields_set
    if is_table and "partition" not in given and _has_sites(config):
        if "clients" in (overlay(own, changes).get("federation") or ()):
            say("Each site is a client, so federation.clients has no effect. Add partition=iid to use it.")
        config = validate(config.as_json() | {"partition": "column"})
    if is_table and config.privacy.is_on and (group := _evident_group(config)):  # its rows are one unit
        config = validate(overlay(config.as_json(), {"data": {"columns": {"group": group}}}))
    if has_usual_unit and config.privacy.is_on and config.has_groups_at_clients:
        config = validate(overlay(config.as_json(), {"privacy": {"unit": "group"}}))
    return config


def _has_sites(config: Config) -> bool:
    table: Table = build("dataset", config.data)
    return bool(table.options.root and table.options.root.is_file() and table.has_sites())


def _evident_group(config: Config) -> str | None:
    table: Table = build("dataset", config.data)
    return table.evident_group() if table.options.root and table.options.root.is_file() else None


def validate(settings: dict[str, Any], schema: Any = Config, prefix: str = "") -> Any:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problems = "".join(f"\n  {prefix}{_describe(problem)}" for problem in error.errors())
        raise UserError(f"The settings are not valid:{problems}") from error


def read_settings(name: str, packaged: Mapping[str, str], kind: str = "preset") -> dict[str, Any]:
    path = Path(name).expanduser()
    if not path.is_file() and name not in packaged:
        raise UserError(f"'{name}' is neither a file nor a {kind}. {suggestion(name, packaged)}")
    if path.is_file() and path.stat().st_size > limits.CONFIG_BYTES:
        raise UserError(
            f"{name} has over {limits.CONFIG_BYTES:,} bytes. A table goes in data.root, not here."
        )
    settings = from_yaml(path.read_bytes() if path.is_file() else packaged[name], name)
    settings = {} if settings is None else settings
    if not isinstance(settings, dict):
        raise UserError(f"{name} must hold 'key: value' lines, such as 'seed: 0'.")
    return settings


def read_overrides(words: Sequence[str], tell: Callable[[str], None] = say) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    typed: dict[str, str] = {}
    for word in words:
        key, equals, text = (part.strip() for part in word.partition("="))
        if not equals or not all(key.split(".")):
            raise UserError(f"'{word}' is not an override. Write key=value, such as federation.rounds=10.")
        if key.count(".") > limits.CONFIG_DEPTH:
            raise UserError(f"'{key[:40]}...' is nested too deeply to be a setting.")
        if typed.get(key, text) != text:
            tell(f"{key} is given twice; where they differ, the last ({text}) holds.")
        typed[key] = text
        overrides = overlay(overrides, nested(key, _read_value(key, text)), tell)
    return overrides


def _read_value(key: str, text: str) -> Any:
    """Plain values stay text until the setting's own type reads them, so `output=007` keeps its zeros."""
    if text.lower() in ("", "null", "none"):
        return None  # a Section turns it back into "none" where that is one of the choices
    return from_yaml(f"value: {text}", key)["value"] if STRUCTURED.match(text) else text


def _with_launchers_precision(settings: dict[str, Any]) -> dict[str, Any]:
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if launched == "no":
        return settings
    if settings.get("precision", launched) != launched:
        raise UserError(
            f"precision is {settings['precision']}, but accelerate was launched with {launched}. "
            "Make them agree, or launch with --mixed_precision no."
        )
    return settings | {"precision": launched}


def _describe(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    else:
        wanted = {
            "model_type": "Input should be a section of 'key: value' lines",
            "string_type": "Input should be a text; put yes, no, on or off in quotes",
            "string_unicode": "Input should be UTF-8 text",
            "path_type": "Input should be a path",
            "tuple_type": "Input should be a list, such as [a, b] or []",
        }.get(problem["type"], problem["msg"])
        message = f"{wanted}, not {problem['input']!r:.200}"
    return f"{key}: {message}" if key else message
