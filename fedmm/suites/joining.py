"""The suite that a table stands for, and when its row for real sites' default privacy is left out."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedmm import registry
from fedmm.config.schema import Config, overlay
from fedmm.config.yaml_text import from_yaml
from fedmm.data.federated import FederatedData
from fedmm.reporting.suites.joining import DEFAULT_ROW, FEDERATED_ROW
from fedmm.utils.console import say
from fedmm.utils.errors import UserError

AXIS = "training"
ALREADY_SET = "privacy is already set."


def suite_for_table(table: str, changes: dict[str, Any]) -> dict[str, Any]:
    """It takes out of `changes` what is for the federated runs only: an aggregator, and an epsilon."""
    own = {"output": f"runs/{Path(table).stem}-joining", "base": {"data": {"root": table}}}
    suite = overlay(from_yaml(registry.suites()["joining"], "joining"), own)
    if weights := _site_weights_in(Path(str(changes.get("output") or own["output"])).expanduser()):
        suite["base"]["scenario"]["site_weights"] = weights
    rows = suite["grid"][AXIS]
    if "aggregator" in changes:
        aggregator = changes.pop("aggregator")
        for label in (FEDERATED_ROW, DEFAULT_ROW):
            rows[label]["aggregator"] = aggregator
    if isinstance(changes.get("privacy"), dict) and "epsilon" in changes["privacy"]:
        rows[FEDERATED_ROW]["privacy"] = changes.pop("privacy")
        del rows[DEFAULT_ROW]
        say(left_out(ALREADY_SET))
    return suite


def _site_weights_in(folder: Path) -> str | None:
    """A folder that has runs goes on with their mean. One from before that setting weighed sites by size."""
    for file in sorted(folder.glob("*/config.yaml")):
        with suppress(OSError, UserError, LookupError, TypeError, AttributeError):  # its run will say so
            return from_yaml(file.read_bytes(), file.name)["scenario"].get("site_weights", "training_rows")
    return None


def is_default_row(labels: Mapping[str, str]) -> bool:
    return labels.get(AXIS) == DEFAULT_ROW


def left_out(reason: str) -> str:
    return f"The row '{DEFAULT_ROW}' is left out: {reason}"


def reason_against_method(config: Config) -> str | None:
    name = config.method.name
    return None if name == "gaussian" else f"real sites add noise by default under gaussian, not {name}."


def require_rows_at_every_site(config: Config, data: FederatedData) -> None:
    """A private run would refuse this only once it has begun."""
    dropped = [
        each
        for each in config.modalities
        if registry.find("generator", getattr(config.completion, each).name).drops
    ]
    for rows in data.clients:
        if all(any(each in row.missing() for each in dropped) for row in rows):
            raise UserError("a site has no row to train on, which its silence would tell.")
