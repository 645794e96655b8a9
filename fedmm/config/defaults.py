"""The layers that lie beneath what the user wrote. From the lowest:

1. the defaults of each section, and then the method's own (`Config` applies these);
2. for a table, the preset `table`;
3. for a run or a federation that format 1 began, the defaults of its day;
4. the chosen method's entry in `per_method`;
5. the preset that the file's `extends` names, and then any that an override names.

The file's own settings come next, and the overrides last.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedmm import registry
from fedmm.config.migration import changes_to, former_defaults
from fedmm.config.schema import Config, flatten, nested, overlay
from fedmm.config.yaml_text import from_yaml
from fedmm.options import as_section
from fedmm.utils.errors import UserError, suggestion


def extended(settings: Mapping[str, Any], typed: str | None = None) -> dict[str, Any]:
    """The settings laid over the preset that their `extends` names. One that was `typed` goes in between."""
    own = dict(settings)
    return overlay(overlay(_preset(own.pop("extends", None)), _preset(typed)), own)


def _preset(name: Any) -> dict[str, Any]:
    presets = registry.presets()
    if name is None:
        return {}
    if str(name) not in presets:
        raise UserError(f"extends names '{name}', which is not a preset. {suggestion(str(name), presets)}")
    return extended(from_yaml(presets[name], name))


def dataset_named(settings: Mapping[str, Any]) -> Any:
    data = as_section(settings.get("data"))
    return data.get("name") if isinstance(data, dict) else None


def table_defaults() -> dict[str, Any]:
    """However a table is named, it gets these."""
    return {key: value for key, value in _preset("table").items() if key != "data"}


def method_settings(per_method: Mapping[str, dict[str, Any]], method: str) -> dict[str, Any]:
    """That method's entry, as settings. A change of name would reset options that stood under `method`."""
    known = registry.parts("method")
    for name in per_method:
        if name not in known and ":" not in name:
            raise UserError(f"per_method names the method '{name}'. {suggestion(name, known)}")
    options: dict[str, Any] = {"name": method}
    sections: dict[str, Any] = {}
    for key, value in per_method.get(method, {}).items():
        if key in Config.model_fields and isinstance(value, dict):
            sections[key] = value
        else:
            options[key] = value
    return {**sections, "method": options} if method in per_method else {}


def format_1_settings(output: Path) -> dict[str, Any]:
    """By dotted key, those of the run in `output` if format 1 began it, and otherwise none."""
    if not any((output / name).is_file() for name in ("results.json", "checkpoint.safetensors")):
        return {}
    with suppress(OSError, UserError):
        stored = from_yaml((output / "config.yaml").read_bytes(), "config.yaml")
        if isinstance(stored, dict) and stored.get("format") == 1:
            return dict(flatten(stored))
    return {}


def defaults_taken_by(earlier: Mapping[str, Any], method: str, dataset: str) -> dict[str, Any]:
    """The former defaults that these settings of format 1 took, so that the same command still gives them."""
    if (earlier.get("method.name"), earlier.get("data.name")) != (method, dataset):
        return {}
    migrated, layer = {**earlier, **changes_to(earlier)}, {"method": {"name": method}}
    if earlier.get("completion.text.name") == "blip":  # so that naming another generator drops its option
        layer = overlay(layer, nested("completion.text.name", "blip"))
    for key, value in former_defaults(earlier).items():
        if migrated[key] == value:
            layer = overlay(layer, nested(key, value))
    return layer


def with_former_encoders(settings: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1 the preset `table` named only the first model of each of its lists, and no reading."""
    now, given = table_defaults()["encoders"], settings.get("encoders", {})
    then = {"image": now["image"][0], "text": now["text"][0], "reading": "drawn"}
    taken = {key: former for key, former in then.items() if key in now and given.get(key) == now[key]}
    return overlay(dict(settings), {"encoders": taken})
