"""What the first release stored keeps its reading of the data, its split and its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

WHOLE = {"format", "seed", "missing", "completion", "partition", "federation", "scenario", "optim"}
FIRST_DEFAULTS = {"short_run": False, "calibrate": False, "data": {"legacy": True}}


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """fedmm stores every setting, so a whole config that lacks `data.legacy` is the first release's."""
    data = settings.get("data")
    if settings.keys() >= WHOLE and isinstance(data, dict) and "val_fraction" in data:
        return {"calibrate": False, **settings, "data": {"legacy": True, **data}}
    return dict(settings)


def holds_first_release_run(output: Path) -> bool:
    """Then the command that began it must find the defaults of its day."""
    settings = output / "config.yaml"
    has_begun = any((output / name).is_file() for name in ("results.json", "checkpoint.safetensors"))
    return has_begun and settings.is_file() and b"\n  legacy: false" not in settings.read_bytes()
