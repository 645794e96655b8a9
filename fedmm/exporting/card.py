"""The model card of an export. It holds figures about rows, but no row and no path."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fedmm.assembly.saved_run import SavedRun
from fedmm.data.fields import Range
from fedmm.encoders.pretrained import Pretrained
from fedmm.reporting import scores
from fedmm.reporting.wording import Table
from fedmm.utils.errors import UserError
from fedmm.version import __version__

NO_GUARANTEE = (
    "The model was trained without differential privacy. This folder holds no row, but the weights were made "
    "from the rows, and may tell whether a given one was among them."
)


def model_card(run: SavedRun, model: dict[str, Any], client: str | None, difference: float) -> str:
    results, several = run.results, run.task.objective.is_multi_label
    whose = f" It is the own model of the client {_plain(client)}." if client else ""
    sections = {
        f"# {_plain(results.method)} on {len(results.classes):,} classes": [
            f"This model was exported by fedmm {__version__}. It gives a row "
            f"{'any number of labels' if several else 'one label'}.{whose} On made-up rows, its "
            f"probabilities differ from the run's by at most {difference:.1g}.",
            "```sh\npip install -r requirements.txt\n```",
            "```python\nfrom predictor import Predictor\n\n"
            f"inputs = {json.dumps(dict.fromkeys(run.task.modalities, '...'))}\n"
            "prediction = Predictor().predict(**inputs)  # an image is a path or a PIL image\n"
            "print(prediction.labels, prediction.unfamiliar, dict(prediction))\n```",
        ],
        "## Classes": [", ".join(map(_plain, results.classes))],
        "## Inputs": [_table(_inputs(run)), "Any may be missing, but not all.", _about_unfamiliar(model)],
        "## Scores": _scores(run, client),
        "## Privacy": (not client and scores.describe_privacy(results)) or [NO_GUARANTEE],
        "## Encoders": [
            _table(_encoders(run)),
            "Their weights are in this folder, under their own licences.",
        ],
    }
    return "\n\n".join(part for heading, parts in sections.items() for part in (heading, *parts)) + "\n"


def _inputs(run: SavedRun) -> Table:
    table = [["Input", "Kind"]]
    for name, kind in run.task.inputs.items():
        values = run.task.fields.get(name)
        if isinstance(values, Range):
            table.append([name, f"a number from {values.min:g} to {values.max:g}"])
        else:
            table.append([name, kind if values is None else f"one of {', '.join(values)}"])
    return table


def _about_unfamiliar(model: dict[str, Any]) -> str:
    if not model["strangeness_cuts"]:
        return "The model cannot tell a row that is unlike its training rows, so `unfamiliar` is None."
    return (
        "`unfamiliar` is true for a row that is unlike the training rows, and for about one in twenty "
        "that is like them. Do not act on such an answer. A new class of the same kind is not flagged."
    )


def _scores(run: SavedRun, client: str | None) -> list[str]:
    results = run.results
    if not results.metrics["rows"]:
        return [scores.UNSCORED]
    lines = [_table(scores.score_table(results, with_sites=False)), scores.headline_context(results)]
    if client or run.is_personal:
        lines.append("These are the run's scores, which are a mean over its clients' own models.")
    if run.settings.changes.get("completion"):
        lines.append("The run was scored with its missing inputs imputed, whereas this model masks them.")
    return lines + [f"Warning: {_plain(warning)}" for warning in results.warnings]


def _encoders(run: SavedRun) -> Table:
    table = [["Setting", "Model", "Revision", "Licence"]]
    for setting, model in run.encoders.models().items():
        source = Pretrained(model["name"], setting)  # a reopened run names its revision
        name = Path(source.name).name if source.is_folder else source.location
        table.append([setting, name, model["revision"], _licence(source)])
    return table


def _licence(source: Pretrained) -> str:
    """As the head of its own model card has it."""
    with suppress(UserError, yaml.YAMLError, IndexError, KeyError, TypeError):
        head = source.file("README.md").read_text(encoding="utf-8", errors="replace").split("---")[1]
        return str(yaml.safe_load(head)["license"])
    return "unknown: see its publisher's terms"


def _table(rows: Table) -> str:
    header, *body = ("| " + " | ".join(map(_plain, row)) + " |" for row in rows)
    return "\n".join([header, "| --- " * len(rows[0]) + "|", *body])


def _plain(text: str) -> str:
    """Users' names stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|#&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))
