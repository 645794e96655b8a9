"""The content of results.json."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from fedmm import __version__, registry
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.gaps import count_fills, count_gaps
from fedmm.evaluation.scenarios import Scenario
from fedmm.runs.diagnosis import diagnose

LIBRARIES = (
    "torch",
    "torchvision",
    "transformers",
    "diffusers",
    "accelerate",
    "peft",
    "open_clip_torch",
    "datasets",
    "numpy",
)


def summarise(
    config: Config,
    completion: Completion,
    history: Sequence[dict[str, Any]],
    headline: str,
    data_headline: str,
    **facts: Any,
) -> dict[str, Any]:
    data = completion.before
    return about_rounds(config, history, headline, data_headline) | {
        "sites": data.sites,
        "warnings": diagnose(config, history[-1], count_gaps(data.train), data_headline),
        "rows": {
            "train": len(data.train),
            "trained_on": len(completion.after.train),
            "validation": len(data.validation),
            "test": len(data.test),
        },
        "missing": count_gaps(data.train),
        "missing_test": count_gaps(data.test),
        "filled_test": count_fills(completion.after.test),
        "labels_by_client": None if config.privacy.is_on else data.label_counts(),
        "classes": data.class_names,
        **facts,
    }


def about_rounds(
    config: Config, history: Sequence[dict[str, Any]], headline: str, data_headline: str
) -> dict[str, Any]:
    """All that takes no look at the data."""
    scored = [record for record in history if record["metrics"] and record["metrics"]["rows"]]
    validated = [record for record in scored if record["validation"]]
    return {
        "method": config.method.name,
        "method_options": config.method.model_dump(mode="json", exclude={"name"}),
        "views": config.encoders.views,
        "headline": headline,
        **scores_of(history[-1]),
        "validation": history[-1]["validation"],
        "calibration": history[-1].get("calibration"),
        "validation_selected": _best(validated, "validation", data_headline),
        "best_on_test": _best(scored, "metrics", headline),
        "rounds": len(history),
        "seconds": sum(record["seconds"] for record in history),
        "communicated_values": sum(record["communicated_values"] for record in history),
        "diverged_updates": sum(len(record["diverged"]) for record in history),
        "versions": versions(),
        "config": config.as_json(),
    }


def scores_of(record: dict[str, Any]) -> dict[str, Any]:
    """A round that an earlier release scored lacks some."""
    names = ("metrics", "interval", "answers", "by_class", "by_pattern", "by_client", "by_domain", "by_site")
    return {name: record.get(name) for name in names}


@cache
def versions() -> dict[str, str]:
    return {"fedmm": __version__, "python": platform.python_version()} | {
        each: version(each) for each in LIBRARIES
    }


def _best(records: Sequence[dict[str, Any]], judged_by: str, metric: str) -> dict[str, Any] | None:
    """The test metrics of the earliest round with the highest `metric` under `judged_by`."""
    best = max(records, key=lambda record: record[judged_by].get(metric) or 0, default=None)
    return best and {"round": best["round"], "metrics": best["metrics"]}


def scenario_of(results: dict[str, Any]) -> type[Scenario]:
    return registry.find("scenario", results["config"]["scenario"]["name"])


def headline_of(results: dict[str, Any]) -> str:
    """The score to report. The first release stored none, and went by the scenario."""
    return results.get("headline") or scenario_of(results).headline


def main_metric(results: dict[str, Any]) -> str:
    """The headline, unless that is made of several scores."""
    return "accuracy" if scenario_of(results).headline_parts else headline_of(results)
