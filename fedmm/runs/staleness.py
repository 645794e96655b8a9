"""What a finished run's data and model folders are now, to compare with what it was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedmm.config.schema import Config
from fedmm.data.federated import fingerprints
from fedmm.runs.preparation import digest_probe, load_data, probe_for
from fedmm.utils.console import say
from fedmm.utils.files import folder_digest


def current_data(config: Config) -> dict[str, str]:
    root = Path(getattr(config.data, "root", None) or "")
    if root.is_absolute() and not root.exists():
        say(f"{root} is not here, so a finished run cannot be checked against it.")
        return {}
    loaded = load_data(config)
    probe = probe_for(config, loaded)
    is_given = probe and not any(row.gaps() for row in probe)  # one with gaps is made from the class names
    return fingerprints(loaded.splits, loaded.data) | ({"probe": digest_probe(probe)} if is_given else {})


def current_models(models: Mapping[str, Any], cache_dir: Path) -> dict[str, str]:
    """A hub model is left out: a finished run keeps to its commit."""
    folders = {setting: Path(model["name"]) for setting, model in models.items()}
    return {
        key: folder_digest(path, cache_dir)
        for key, path in folders.items()
        if path.is_absolute() and path.is_dir()
    }
