"""From `SUITE [key=value ...]` to the config of every run."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from pydantic import Field

from fedmm import registry
from fedmm.config.defaults import extended, format_1_settings
from fedmm.config.files import read_overrides, read_settings, resolve, validate
from fedmm.config.schema import Config, flatten, overlay, protocol_of
from fedmm.data.tables.reading import TABLE_SUFFIXES
from fedmm.options import Location, Section, as_section
from fedmm.reporting.suites.layout import ReportLayout
from fedmm.suites import joining
from fedmm.suites.grid import Axes, Value, folder_name, points, read_axes, short_labels
from fedmm.suites.narrowing import narrowed, take_pins
from fedmm.suites.smoke import shrink_axes, shrink_config
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few, suggestion

# These may differ from a paper's suite without making it another protocol.
INCIDENTAL = ("data.root", "data.download", "data.imagenet_root", "precision", "seed", "metrics")
MOST_RUNS = 100_000
ENOUGH_PROBLEMS = 200


class Published(Section):
    source: str
    test_rows: dict[str, int] = Field(description="For each dataset, in the order of the figures.")
    accuracy: dict[str, list[float]] = Field(description="By method, in percent.")


class SuiteFile(Section):
    title: str = ""
    output: Location | None = None
    base: dict[str, Any] = Field(default_factory=dict)
    grid: dict[Any, Any] | list[Any]
    tune: Any = None  # it is kept with the report's options
    report: ReportLayout = ReportLayout()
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
    layout: ReportLayout
    cells: list[Cell]


def load_suite(words: Sequence[str]) -> Suite:
    name, *overrides = words
    changes = read_overrides(overrides)
    written = _read_suite(name, changes)
    if "grid" not in written:
        raise UserError(f"{name} has no grid, so it is no suite. To run one experiment, use fedmm train.")
    own = {key: changes.pop(key) for key in ("title", "output", "report", "smoke", "tune") if key in changes}
    file: SuiteFile = validate(overlay(written, own), SuiteFile)
    output = file.output or Path(file.base.get("output") or f"runs/{Path(name).stem}").expanduser().resolve()
    output = output.with_name(f"{output.name}-smoke") if file.smoke and "output" not in own else output

    regridded, changes = changes.pop("grid", None), overlay(changes.pop("base", {}), changes)
    base = extended(file.base, changes.pop("extends", None))
    whole = [read_axes(grid) for grid in (file.grid if isinstance(file.grid, list) else [file.grid])]
    grids = narrowed(whole, (read_axes(regridded) if regridded else {}) | take_pins(changes, whole))
    names = short_labels([*whole, *grids])
    layout = (
        file.report
        if file.tune is None
        else validate(file.report.model_dump() | {"tune": file.tune}, ReportLayout)
    )
    _check_layout(layout, names)
    grids = [shrink_axes(axes) for axes in grids] if file.smoke else grids
    count = sum(prod(map(len, axes.values())) for axes in grids)
    if count > MOST_RUNS:
        raise UserError(f"The grid has {count:,} points, and the limit is {MOST_RUNS:,}. Split it up.")

    cells: dict[str, Cell] = {}
    problems: dict[str, list[str]] = {}
    notes: dict[str, None] = {}  # each is said once
    is_packaged = not Path(name).expanduser().is_file() and base == extended(file.base)
    for point in (point for axes in grids for point in points(axes)):
        folder, labels = folder_name(point), {key: names[key][each.label] for key, each in point.items()}
        is_default_row = joining.is_default_row(labels)
        try:
            if is_default_row and _sets_privacy(base, point, changes):
                notes.setdefault(joining.left_out(joining.ALREADY_SET))
                continue
            as_written = _settings(base, point)
            if not (is_packaged and _has_point(whole, point)):  # what our own grids reset is no news
                _settings(base, point, notes.setdefault)
            settings = overlay(as_written, changes, notes.setdefault)
            _require_true_labels(point, labels, as_written, settings)
            earlier = format_1_settings(output / folder) or _settings_of_other_seeds(output, folder)
            config = resolve(settings | {"output": output / folder}, earlier=earlier)
            config = shrink_config(config) if file.smoke else config
        except UserError as error:
            problems.setdefault(str(error), []).append(folder)
            if sum(map(len, problems.values())) >= ENOUGH_PROBLEMS:
                break
            continue
        if is_default_row and (reason := joining.reason_against_method(config)):
            notes.setdefault(joining.left_out(reason))
            continue
        is_as_published = file.published and not file.smoke and _is_papers(file, whole, point, config)
        cells[folder] = Cell(labels, config, _figure(file.published, config) if is_as_published else None)
    for note in notes:
        say(note)
    refuse(problems)
    if not cells:
        raise UserError("The suite has no run with those values together. See them all with --plan.")
    if not any(cell.config.metrics for cell in cells.values()):  # or else once those are loaded
        layout.check_metric(())
    # An axis may be left with no run that has it, once the grid has been narrowed.
    tuned = tuple(key for key in layout.tune if any(key in cell.labels for cell in cells.values()))
    layout = layout.model_copy(update={"tune": tuned})
    title = (file.title or Path(name).stem) + (" (smoke run)" if file.smoke else "")
    return Suite(title, output, layout, list(cells.values()))


def _read_suite(name: str, changes: dict[str, Any]) -> dict[str, Any]:
    """A table stands for the comparison of its sites."""
    if Path(name).suffix.lower() not in TABLE_SUFFIXES:
        return read_settings(name, registry.suites(), "packaged suite")
    return joining.suite_for_table(name, changes)


def _sets_privacy(base: dict[str, Any], point: dict[str, Value], changes: dict[str, Any]) -> bool:
    """Whether anything does, besides the point's way of training."""
    others = {axis: value for axis, value in point.items() if axis != joining.AXIS}
    return "privacy" in overlay(_settings(base, others), changes)


def _check_layout(layout: ReportLayout, names: dict[str, dict[str, str]]) -> None:
    layout.check_tuned(list(names))
    axes = [key for key in names if key not in ("seed", *layout.tune)]
    rows = set(names.get(layout.row_axis(axes), {}).values())
    if layout.reference and layout.reference not in rows:
        raise UserError(
            f"report.reference is '{layout.reference}', which is no row. {suggestion(layout.reference, rows)}"
        )


def _require_true_labels(
    point: dict[str, Value], labels: dict[str, str], as_written: dict[str, Any], settings: dict[str, Any]
) -> None:
    """An override must not undo what a run's label says of it."""
    for axis, value in point.items():
        keys = [f"{axis}.name"] if labels[axis] == value.name else [key for key, _ in flatten(value.settings)]
        for key in keys:
            if _setting(settings, key) != _setting(as_written, key):
                raise UserError(
                    f"An override changes {key}, which the axis '{axis}' sets. Choose among its values with "
                    f"{axis}=VALUE, give it others with grid.{axis}=[...], or edit a copy of the suite."
                )


def _setting(settings: Any, key: str) -> str:
    """As text, which is how overrides come. A section counts as its name."""
    for part in key.split("."):
        section = as_section(settings)
        settings = section.get(part) if isinstance(section, dict) else None
    return str(settings.get("name") if isinstance(settings, dict) else settings)


def refuse(problems: dict[str, list[str]]) -> None:
    """Stop on the problems found, each with the runs that have it."""
    if problems:
        lines = [f"\n- {problem}\n  in {first_few(runs, 2)}" for problem, runs in list(problems.items())[:20]]
        raise UserError(f"No run was started, because of {len(problems)} problem(s):{''.join(lines)}")


def _settings(
    base: dict[str, Any], point: dict[str, Value], tell: Callable[[str], None] = lambda _: None
) -> dict[str, Any]:
    # Sections go before the keys inside them, since a section that changes its name resets those.
    for key in sorted(point, key=lambda key: (key.count("."), not key.endswith(".name"))):
        base = overlay(base, point[key].settings, tell)
    return base


def _settings_of_other_seeds(output: Path, folder: str) -> dict[str, Any]:
    """If format 1 began them, a further seed takes the defaults of that day, and is pooled with them."""
    pattern = re.sub(r"(?<![^,])seed=\d+", "seed=*", glob.escape(folder))
    return next(filter(None, map(format_1_settings, sorted(output.glob(pattern)))), {})


def _has_point(grids: list[Axes], point: dict[str, Value]) -> bool:
    """At any seed."""
    return any(
        axes.keys() == point.keys() and all(point[key] in axes[key] for key in axes if key != "seed")
        for axes in grids
    )


def _is_papers(file: SuiteFile, grids: list[Axes], point: dict[str, Value], config: Config) -> bool:
    """Whether the file, as it was written, has this point and gives it this protocol."""
    if not _has_point(grids, point):
        return False
    plain = resolve(_settings(extended(dict(file.base)), point))
    return protocol_of(plain.as_json(), INCIDENTAL) == protocol_of(config.as_json(), INCIDENTAL)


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
