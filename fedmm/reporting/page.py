"""A run's self-contained report.html."""

import io
from collections.abc import Sequence
from typing import Any

import jinja2
import yaml

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.reporting import plots, wording
from fedmm.reporting.gallery import data_url, sample_cards
from fedmm.runs.preparation import Loaded


def render_page(
    config: Config,
    loaded: Loaded,
    completion: Completion,
    history: Sequence[dict[str, Any]] = (),
    results: dict[str, Any] | None = None,
    inspection: Sequence[str] = (),
) -> str:
    """Without results, the page shows the data and its fills alone."""
    return (
        templates()
        .get_template("report.html.jinja")
        .render(
            config=config,
            settings=yaml.safe_dump(config.as_json(), sort_keys=False, allow_unicode=True),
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
