"""A run's self-contained report.html."""

import io
from collections.abc import Sequence
from typing import Any

import jinja2

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.config.yaml_text import to_yaml
from fedmm.reporting import plots, wording
from fedmm.reporting.fonts import drawing
from fedmm.reporting.gallery import data_url, sample_cards
from fedmm.runs.preparation import Loaded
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
            )
        )
    return printable(page)


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedmm.reporting", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["svg"] = _svg
    return environment


def _svg(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150)
    return data_url(buffer.getvalue(), "image/svg+xml")
