"""Shrinking a suite until it only shows that every part runs. Its models and datasets stay the real ones."""

from typing import Any

from fedmm.config.files import validate
from fedmm.config.schema import Config, overlay
from fedmm.suites.grid import Axes

SHRUNK = (
    "data.shots",
    "data.shots_per_client",
    "data.classes",
    "federation.clients",
    "federation.rounds",
    "federation.local_epochs",
    "encoders.views",
    "optim.batch_size",
)
KEPT = {"method": None, "method.name": None, "seed": 1}


def shrink_axes(axes: Axes) -> Axes:
    """An axis whose setting is shrunk goes, or its labels would be false."""
    return {key: values[: KEPT.get(key, 2)] for key, values in axes.items() if key not in SHRUNK}


def shrink_config(config: Config) -> Config:
    settings = config.as_json()
    data, partition = settings["data"], settings["partition"]
    small: dict[str, Any] = {
        "data": {"shots_per_client": 1} if data["shots_per_client"] else {"shots": 2},
        "federation": {"rounds": min(2, config.federation.rounds), "local_epochs": 1},
        "encoders": {"views": 1},
        "optim": {"batch_size": 4},
    }
    if not data["only"] and data["name"] != "table":  # a table may have fewer
        small["data"]["classes"] = min(4, data["classes"] or 4)
    if partition["name"] != "domain":
        small["federation"]["clients"] = 2
    if "min_rows" in partition:
        small["partition"] = {"min_rows": 1}
    if "probe_size" in settings["aggregator"]:
        small["aggregator"] = {"probe_size": 4}
    return validate(overlay(settings, small))
