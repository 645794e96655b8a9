"""The server of a real federation, and the run folder that it or a site ends with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.config.options import build
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.method import Method, count_values
from fedmm.reporting import terminal
from fedmm.reporting.page import render_scores
from fedmm.runs.assembly import inference_for, personal_model_for, server_for, strategy_for
from fedmm.runs.diagnosis import diagnose
from fedmm.runs.folder import RunFolder
from fedmm.runs.preparation import fill_gaps
from fedmm.runs.protection import protected
from fedmm.runs.records import Record
from fedmm.runs.results import about_rounds
from fedmm.sites.plan import Plan
from fedmm.utils.hashing import digest


def scoring_of(plan: Plan) -> Scoring:
    config = plan.config
    calibrates = config.calibrate and not config.privacy.is_on
    return Scoring(build("scenario", config.scenario), plan.class_names, plan.metric, calibrates)


def server_of(
    plan: Plan,
    method: Method,
    encoders: Encoders,
    sites: int,
    guarantee: Guarantee | None,
    key: bytes | None = None,
) -> Server:
    """It has no rows but the public ones of a probe."""
    config, strategy = plan.config, protected(strategy_for(plan.config), guarantee, key)
    inference, probe = inference_for(config, method, encoders.processes.device, plan.objective), list[Row]()
    if strategy.probe:
        nothing = FederatedData(plan.class_names, [], [], [])
        probe = fill_gaps(config, nothing, None, encoders, strategy.probe(plan.class_names, None)).probe
        inference.feed.prepare(fixed=probe)
    return server_for(config, inference, strategy, scoring_of(plan), sites, probe)


def results_of(
    plan: Plan,
    method: Method,
    encoders: Encoders,
    history: Sequence[Record],
    guarantee: Guarantee | None,
    federation: dict[str, Any],
    training_rows: int | None,
) -> Record:
    """`federation` says how it ran, and which `sites` took part."""
    config, last = plan.config, history[-1]
    personal_model = personal_model_for(config, method, strategy_for(config))
    return about_rounds(config, history, plan.metric, plan.metric) | {
        "federation": federation,
        "sites": federation["sites"],
        "warnings": diagnose(config, last, None, plan.metric),
        "rows": {
            "train": training_rows,
            "trained_on": training_rows,
            "validation": (last["validation"] or {}).get("rows", 0),
            "test": last["metrics"]["rows"],
        },
        "classes": plan.class_names,
        "privacy": guarantee and guarantee.describe(),
        "objective": plan.objective.name,
        "synthetic_data": False,
        "trained_values": count_values(method.trained()),
        "modalities": list(method.modalities),
        "personal_model": personal_model if last["by_client"] else None,
        "templates": plan.templates,
        "subject": None,
        "fingerprints": {"split": digest(federation["sites"], training_rows)},
        "models": encoders.models(),
        "machine": encoders.processes.describe(),
    }


def finish(
    folder: RunFolder, state: State, results: Record, test: Sequence[Row] = (), shown_at: Path | None = None
) -> None:
    folder.write_page(render_scores(results, test))
    folder.finish(state, results)
    terminal.show_results(results, shown_at or folder.path)
