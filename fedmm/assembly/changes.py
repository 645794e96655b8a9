"""What a finished run's data and model folders are now, to compare with what it was trained on."""

from collections.abc import Mapping
from pathlib import Path

from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import digest_probe, probe_for
from fedmm.config.schema import Config
from fedmm.data.federated import fingerprints
from fedmm.runs.results import ModelUsed
from fedmm.utils.console import say
from fedmm.utils.files import folder_digest


def current_data(config: Config) -> dict[str, str]:
    root = Path(getattr(config.data, "root", None) or "")
    if root.is_absolute() and not root.exists():
        say(f"{root} is not here, so a finished run cannot be checked against it.")
        return {}
    dataset = load_data(config)
    probe = probe_for(config, dataset)
    is_given = probe and not any(row.gaps() for row in probe)  # one with gaps is made from the class names
    return fingerprints(dataset.splits, dataset.data) | ({"probe": digest_probe(probe)} if is_given else {})


def current_models(models: Mapping[str, ModelUsed], cache_dir: Path) -> dict[str, str]:
    """A hub model is left out: a finished run keeps to its commit."""
    folders = {setting: Path(model.name) for setting, model in models.items()}
    return {
        key: folder_digest(path, cache_dir)
        for key, path in folders.items()
        if path.is_absolute() and path.is_dir()
    }
