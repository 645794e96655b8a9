"""From `SUITE [key=value ...]` to the config of every run."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fedmm import registry
from fedmm.config import PLACES, Config, flatten, overlay
from fedmm.config_files import extended, read_overrides, read_settings, resolve, validate
from fedmm.errors import UserError, first_few
from fedmm.options import Location, Section
from fedmm.suites.grid import Value, folder_name, points, read_axes, short_label
from fedmm.suites.narrowing import narrowed, take_pins
from fedmm.suites.smoke import shrink_axes, shrink_config

# These may differ from a paper's suite without making it another protocol.
INCIDENTAL = ("data.root", "data.download", "data.imagenet_root", "precision", "seed")
MOST_RUNS = 100_000


class Layout(Section):
    """How the report's table is made."""

    rows: str | None = Field(None, description="The axis of the rows; if unset, `method` or else the first.")
    reference: str | None = Field(None, description="The row to compare with; promptfl, or else the first.")
    round: Literal["last", "validation_selected", "best_on_test"] = "last"
    metric: str | None = Field(None, description="If unset, the scenario's headline.")


class Published(Section):
    source: str
    test_rows: dict[str, int] = Field(description="For each dataset, in the order of the figures.")
    accuracy: dict[str, list[float]] = Field(description="By method, in percent.")


class SuiteFile(Section):
    title: str = ""
    output: Location
    base: dict[str, Any] = Field(default_factory=dict)
    grid: dict[Any, Any] | list[Any]
    report: Layout = Layout()
    published: Published | None = None
    smoke: bool = False


@dataclass(frozen=True)
class Cell:
    labels: dict[str, str]  # by axis
    config: Config
    published: dict[str, Any] | None  # the paper's figure for this very protocol


@dataclass(frozen=True)
class Suite:
    title: str
    output: Path
    layout: Layout
    cells: list[Cell]


def load_suite(words: Sequence[str]) -> Suite:
    name, *overrides = words
    written = read_settings(name, registry.suites(), "packaged suite")
    if "grid" not in written:
        raise UserError(f"{name} has no grid, so it is no suite. To run one experiment, use fedmm train.")
    changes = read_overrides(overrides)
    own = {key: changes.pop(key) for key in ("title", "output", "report", "smoke") if key in changes}
    regridded, changes = changes.pop("grid", None), overlay(changes.pop("base", {}), changes)
    default = {"output": (written.get("base") or {}).get("output") or f"runs/{Path(name).stem}"}
    file: SuiteFile = validate(overlay(default | written, own), SuiteFile)
    output = (
        file.output.with_name(f"{file.output.name}-smoke")
        if file.smoke and "output" not in own
        else file.output
    )

    grids = [read_axes(grid) for grid in (file.grid if isinstance(file.grid, list) else [file.grid])]
    grids = narrowed(grids, (read_axes(regridded) if regridded else {}) | take_pins(changes, grids))
    grids = [shrink_axes(axes) for axes in grids] if file.smoke else grids
    if (count := sum(prod(map(len, axes.values())) for axes in grids)) > MOST_RUNS:
        raise UserError(f"The grid has {count:,} points, and the limit is {MOST_RUNS:,}. Split it up.")

    cells: dict[str, Cell] = {}
    problems: dict[str, list[str]] = {}
    base = extended(dict(file.base))
    for point in (point for axes in grids for point in points(axes)):
        folder, as_written = folder_name(point), _settings(base, point)
        try:
            config = resolve(overlay(as_written, changes) | {"output": output / folder})
            config = shrink_config(config) if file.smoke else config
        except UserError as error:
            problems.setdefault(str(error), []).append(folder)
            continue
        everywhere = {key: [value for axes in grids for value in axes.get(key, ())] for key in point}
        labels = {key: short_label(value, everywhere[key]) for key, value in point.items()}
        is_as_published = file.published and not file.smoke and _is_papers(written, point, config)
        cells[folder] = Cell(labels, config, _figure(file.published, config) if is_as_published else None)
    refuse(problems)
    if not cells:
        raise UserError("The suite has no run with those values together. See them all with --plan.")
    title = (file.title or Path(name).stem) + " (smoke run)" * file.smoke
    return Suite(title, output, file.report, list(cells.values()))


def refuse(problems: dict[str, list[str]]) -> None:
    """Stop on the problems found, each with the runs that have it."""
    if problems:
        lines = [f"\n- {problem}\n  in {first_few(runs, 2)}" for problem, runs in list(problems.items())[:20]]
        raise UserError(f"No run was started, because of {len(problems)} problem(s):{''.join(lines)}")


def _settings(base: dict[str, Any], point: dict[str, Value]) -> dict[str, Any]:
    # Sections go before the keys inside them, since a section that changes its name resets those.
    for key in sorted(point, key=lambda key: (key.count("."), not key.endswith(".name"))):
        base = overlay(base, point[key].settings)
    return base


def _is_papers(written: dict[str, Any], point: dict[str, Value], config: Config) -> bool:
    """Whether the file, as it was written, has this point and gives it this protocol."""
    grids = written["grid"] if isinstance(written["grid"], list) else [written["grid"]]
    for axes in map(read_axes, grids):
        if axes.keys() == point.keys() and all(point[key] in axes[key] for key in axes if key != "seed"):
            plain = resolve(_settings(extended(dict(written.get("base") or {})), point))
            return protocol_of(plain.as_json(), INCIDENTAL) == protocol_of(config.as_json(), INCIDENTAL)
    return False


def protocol_of(settings: dict[str, Any], ignored: Sequence[str] = ("seed",)) -> dict[str, Any]:
    return {key: value for key, value in flatten(settings) if key not in (*PLACES, *ignored)}


def _figure(published: Published | None, config: Config) -> dict[str, Any] | None:
    if (
        not published
        or config.method.name not in published.accuracy
        or config.data.name not in published.test_rows
    ):
        return None
    figures = dict(zip(published.test_rows, published.accuracy[config.method.name], strict=False))
    rows = published.test_rows[config.data.name]
    return {"source": published.source, "accuracy": figures[config.data.name] / 100, "test_rows": rows}
