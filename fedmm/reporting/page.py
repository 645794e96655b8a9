"""The self-contained report.html of a run, or of an evaluation. It shows figures, and no row."""

from collections.abc import Sequence
from typing import Any

from fedmm.assembly.dataset import Dataset
from fedmm.assembly.participants import Participants, SimulatedClients
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.config.yaml_text import to_yaml
from fedmm.evaluation.metrics import METRICS
from fedmm.federation.rounds import RoundRecord
from fedmm.reporting import scores, wording
from fedmm.reporting.templating import render
from fedmm.runs.folder import RunFolder
from fedmm.runs.results import Results, Scores


def render_page(
    folder: RunFolder, results: Results, participants: Participants, history: Sequence[RoundRecord]
) -> str:
    has_examples = folder.examples.exists()
    if not isinstance(participants, SimulatedClients):
        return render_scores(results, has_examples)
    completion = participants.completed.completion
    about = _about_scores(results) | {"history": history}
    return render_data(folder.config, participants.dataset, completion, has_examples, **about)


def render_data(
    config: Config, dataset: Dataset, completion: Completion, has_examples: bool, **more: Any
) -> str:
    """Who holds what, and what was imputed. `more` may add a run's results, or an `inspection`."""
    from fedmm.reporting import plots  # so that a run need not wait for matplotlib
    from fedmm.reporting.fonts import drawing

    with drawing(plots.names_drawn(dataset.data.class_names, dataset.data.sites)):
        return render(
            "report.html.jinja",
            config=config,
            settings=to_yaml(config.as_json()),
            dataset=dataset,
            summary=completion.summary(),
            has_gaps=bool(completion.outcomes),
            has_examples=has_examples,
            plots=plots,
            wording=wording,
            **{"results": None, "inspection": (), **more},
        )


def render_scores(results: Scores, has_examples: bool) -> str:
    """For an evaluation or a real federation, where the training rows are not at hand."""
    about = _about_scores(results) | {"completion": getattr(results, "completion", None)}
    return render(
        "evaluation.html.jinja",
        settings=to_yaml(results.config),
        wording=wording,
        has_examples=has_examples,
        **about,
    )


def _about_scores(results: Scores) -> dict[str, Any]:
    return {"results": results, "scores": scores, "metric": results.metric, "metric_names": METRICS}
