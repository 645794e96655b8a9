"""The self-contained report.html of a run, or of an evaluation."""

import io
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.config.yaml_text import to_yaml
from fedmm.data.rows import Row
from fedmm.evaluation.metrics import METRICS
from fedmm.reporting import scores, wording
from fedmm.reporting.gallery import data_url, sample_cards, thumbnail
from fedmm.runs.preparation import Loaded
from fedmm.runs.results import main_metric
from fedmm.utils.console import printable


def render_page(
    config: Config,
    loaded: Loaded,
    completion: Completion,
    history: Sequence[dict[str, Any]] = (),
    results: dict[str, Any] | None = None,
    inspection: Sequence[str] = (),
) -> str:
    """Without results, the page shows the data and its fills alone."""
    from fedmm.reporting import plots  # so that a run need not wait for matplotlib
    from fedmm.reporting.fonts import drawing

    with drawing(plots.names_drawn(loaded.data.class_names, loaded.data.sites)):
        page = (
            templates()
            .get_template("report.html.jinja")
            .render(
                config=config,
                settings=to_yaml(config.as_json()),
                loaded=loaded,
                summary=completion.summary(),
                has_gaps=bool(completion.outcomes),
                gallery=sample_cards(loaded.splits, completion),
                history=history,
                results=results,
                inspection=inspection,
                plots=plots,
                wording=wording,
                **(_about_scores(results, completion.after.test) if results else {}),
            )
        )
    return printable(page)


def render_scores(results: dict[str, Any], test: Sequence[Row]) -> str:
    """For an evaluation or a real federation, where the training rows are not at hand."""
    page = templates().get_template("evaluation.html.jinja")
    settings = to_yaml(results["config"])
    return printable(
        page.render(results=results, settings=settings, wording=wording, **_about_scores(results, test))
    )


def _about_scores(results: dict[str, Any], test: Sequence[Row]) -> dict[str, Any]:
    mistakes = (each for own in (results["by_pattern"] or {}).values() for each in own["mistakes"])
    shown = {mistake["id"] for mistake in mistakes if mistake["image"]}
    pictures = {row.id: thumbnail(row.picture) for row in test if row.id in shown}
    return {"scores": scores, "pictures": pictures, "metric": main_metric(results), "metric_names": METRICS}


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedmm.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = _svg
    return environment


def _svg(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150)
    return data_url(buffer.getvalue(), "image/svg+xml")
