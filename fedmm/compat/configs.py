"""What the first release stored keeps its reading of the data, its split, and its presets' settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

FIRST_DEFAULTS = {"short_run": False, "data": {"legacy": True}}


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """fedmm stores a config's `format` and all its settings, so one without `data.legacy` is older."""
    data = settings.get("data")
    is_stored = "format" in settings and isinstance(data, dict)
    return {**settings, "data": {"legacy": True, **data}} if is_stored else dict(settings)  # type: ignore[dict-item]


def holds_first_release_run(output: Path) -> bool:
    """Then the command that began it must find the defaults of its day."""
    settings = output / "config.yaml"
    has_begun = any((output / name).is_file() for name in ("results.json", "checkpoint.safetensors"))
    return has_begun and settings.is_file() and b"\n  legacy: false" not in settings.read_bytes()
