"""From what the user typed, `[CONFIG] [key=value ...]`, to a Config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedmm import registry
from fedmm.compat.configs import FIRST_DEFAULTS, as_stored, holds_first_release_run
from fedmm.config.options import Section, as_section, build
from fedmm.config.schema import DEFAULT_METHOD, Config, overlay
from fedmm.config.yaml_text import from_yaml
from fedmm.data.sources.table import Table
from fedmm.data.tables.reading import TABLE_SUFFIXES
from fedmm.utils import limits
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, suggestion

# A list, a quoted text or a section. A template such as "{label}, {text}" is none of these.
STRUCTURED = re.compile(r"""[\['"]|\{\s*(\}$|["']?\w+["']?\s*:)""")
# With no CONFIG, scripts rely on the demo's settings for these. Its gaps must not befall a user's own data.
UNDER_THE_DEMO = ("demo", "cub200", "flowers102")


def file_and_overrides(words: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    has_file = words and ("=" not in words[0] or os.path.isfile(words[0]))  # noqa: PTH113
    return (words[0], words[1:]) if has_file else (None, words)


def load_config(words: Sequence[str]) -> Config:
    name, overrides = file_and_overrides(words)
    if name is not None:
        output = {"output": f"runs/{Path(name).stem}"}
        if Path(name).suffix.lower() in TABLE_SUFFIXES:
            return _for_table(output | {"extends": "table", "data": {"root": name}}, overrides)
        return resolve(output | read_settings(name, registry.presets()), overrides)
    data = as_section(read_overrides(words, tell=lambda _: None).get("data"))
    name = data.get("name", "demo") if isinstance(data, dict) else "demo"
    if name in UNDER_THE_DEMO:
        return load_config(["demo", *words])
    return resolve({"output": f"runs/{str(name).rpartition(':')[2]}"}, words)


def _for_table(settings: dict[str, Any], overrides: Sequence[str]) -> Config:
    """Each site is a client, unless the overrides deal the rows out themselves."""
    config, typed = resolve(settings, overrides), read_overrides(overrides, tell=lambda _: None)
    source = build("dataset", config.data)
    if "partition" in typed or not isinstance(source, Table) or not source.has_sites():
        return config
    if "clients" in (typed.get("federation") or ()):
        say("Each site is a client, so federation.clients has no effect. Add partition=iid to use it.")
    return validate(config.as_json() | {"partition": "column"})


def resolve(settings: Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    if "grid" in settings:
        raise UserError("These settings have a grid, which makes them a suite. Run it with fedmm compare.")
    changed = overlay(extended(as_stored(settings)), read_overrides(overrides), tell=say)
    changed = _with_launchers_precision(_with_method_options(changed))
    config = validate(_for_a_short_run(dict(changed)))
    if "legacy" not in (as_section(changed.get("data")) or {}) and holds_first_release_run(config.output):
        return validate(_for_a_short_run(overlay(changed, FIRST_DEFAULTS)))
    return config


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


def extended(settings: dict[str, Any]) -> dict[str, Any]:
    """`extends` names a preset that the other settings are laid over."""
    if (base := settings.pop("extends", None)) is None:
        return settings
    if str(base) not in (presets := registry.presets()):
        raise UserError(f"extends names '{base}', which is not a preset. {suggestion(str(base), presets)}")
    return overlay(extended(from_yaml(presets[base], base)), settings)


def _with_method_options(settings: dict[str, Any]) -> dict[str, Any]:
    """`per_method` holds options for whichever method is chosen, which a change of name would reset."""
    offered, method = settings.pop("per_method", None) or {}, as_section(settings.get("method") or {})
    if not isinstance(offered, dict) or not all(isinstance(options, dict) for options in offered.values()):
        raise UserError("per_method must give sections of options by method, such as {plot: {prompts: 1}}.")
    known = registry.parts("method")
    for name in sorted(str(name) for name in offered if name not in known and ":" not in str(name)):
        raise UserError(f"per_method names the method '{name}'. {suggestion(name, known)}")
    if not isinstance(method, dict):
        return settings  # the method's own field will say what is wrong
    return settings | {"method": offered.get(str(method.get("name", DEFAULT_METHOD)), {}) | method}


def _for_a_short_run(settings: dict[str, Any]) -> dict[str, Any]:
    """`short_run` changes the chosen method's defaults, so that a preset's rate for one befalls no other."""
    if not validate({"short_run": settings.pop("short_run", None) or False}, _ShortRun).short_run:
        return settings
    method = validate(settings).method
    return overlay(registry.find("method", method.name).short_run_defaults(method), settings)


class _ShortRun(Section):
    short_run: bool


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


def nested(key: str, value: Any) -> Any:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _read_value(key: str, text: str) -> Any:
    """Plain values stay text until the setting's own type reads them, so `output=007` keeps its zeros."""
    if text.lower() in ("", "null", "none"):
        return None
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
