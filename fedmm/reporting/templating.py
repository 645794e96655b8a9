"""The pages' templates, which escape all that they are given."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from fedmm.utils.console import printable


def render(template: str, **values: Any) -> str:
    return printable(_environment().get_template(template).render(**values))


def is_ours(page: Path) -> bool:
    with page.open("rb") as file:
        return b'<meta name="generator" content="fedmm">' in file.read(1000)


@cache
def _environment() -> jinja2.Environment:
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


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
