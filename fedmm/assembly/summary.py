"""From a run's rounds to its Results."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from math import inf

from fedmm.assembly.diagnosis import diagnose
from fedmm.assembly.lacking import scores_apart
from fedmm.assembly.participants import Participants
from fedmm.assembly.parties import aggregator_for, personal_model_for
from fedmm.assembly.privacy import guarantee_for
from fedmm.config.schema import Config
from fedmm.evaluation.score_names import built_in_for, sign_of
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.rounds import RoundRecord
from fedmm.method import BaseMethod, Tensors
from fedmm.method.tensors import count_values
from fedmm.runs.results import ChosenRound, PrivacySpent, Results, scores_in
from fedmm.version import __version__, build

LIBRARIES = (
    *("torch", "torchvision", "transformers", "diffusers", "accelerate"),
    *("peft", "open_clip_torch", "datasets", "numpy"),
)


def summarise(
    config: Config,
    scoring: Scoring,
    method: BaseMethod,
    model: Tensors,
    clients: int,
    participants: Participants,
    history: Sequence[RoundRecord],
) -> Results:
    """The one place where Results are made."""
    task, last = scoring.task, history[-1]
    scored = [record for record in history if record["metrics"] and record["metrics"]["rows"]]
    validated = [record for record in scored if record["validation"]]
    guarantee = guarantee_for(config, method, clients)
    facts = participants.facts(history, config.privacy.is_on)
    classes, filled = participants.lacking_classes(method, model), participants.lacking_filled()
    lacking = scores_apart(classes, filled, task, last.get("by_pattern") or {})
    warnings = diagnose(
        config, last, facts.get("missing"), built_in_for(task.metric, task.objective.is_multi_label)
    )
    return Results(
        method=config.method.name,
        method_options=config.method.model_dump(mode="json", exclude={"name"}),
        classes=list(task.class_names),
        objective=task.objective.name,
        modalities=list(method.modalities),
        inputs=dict(task.kinds) if task.has_records else None,
        fields=dict(task.fields) or None,
        headline=scoring.headline,
        templates=dict(task.templates),
        subject=task.subject,
        views=config.encoders.views,
        text_prefix=task.encoders.text_prefix,
        **scores_in(last),
        validation=last["validation"],
        calibration=last.get("calibration"),
        validation_selected=_best(validated, "validation", task.metric),
        best_on_test=_best(scored, "metrics", scoring.headline),
        warnings=warnings + last.get("metric_warnings", []),
        personal_model=personal_model_for(config, method, aggregator_for(config))
        if last["by_client"]
        else None,
        privacy=PrivacySpent(**guarantee.describe()) if guarantee else None,
        rounds=last["round"],
        seconds=sum(record["seconds"] for record in history),
        trained_values=count_values(method.trained()),
        communicated_values=sum(record["communicated_values"] for record in history),
        diverged_updates=sum(map(_diverged_in, history)),
        **facts,
        lacking=None if config.privacy.is_on else lacking,
        stand_ins=list(method.stands_in_for),
        machine=task.encoders.processes.describe(),
        versions=versions(),
        config=config.as_json(),
    )


def _diverged_in(record: RoundRecord) -> int:
    return len(record["diverged"]) + int(record.get("masked", {}).get("diverged", 0))


@cache
def versions() -> dict[str, str]:
    own = {"fedmm": __version__, "build": build(), "python": platform.python_version()}
    return own | {each: version(each) for each in LIBRARIES}


def _best(records: Sequence[RoundRecord], judged_by: str, metric: str) -> ChosenRound | None:
    """The test metrics of the earliest round with the best `metric` under `judged_by`."""

    def merit(record: RoundRecord) -> float:
        score = record[judged_by].get(metric)
        return -inf if score is None else sign_of(metric) * score

    best = max(records, key=merit, default=None)
    return ChosenRound(round=best["round"], metrics=best["metrics"]) if best else None
