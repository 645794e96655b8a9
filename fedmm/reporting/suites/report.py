"""`fedmm report`: a folder of runs as tables, plots and one page."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from matplotlib import rc_context

from fedmm.config.files import read_overrides, validate
from fedmm.data.tables.writing import write_table
from fedmm.reporting.fonts import drawing
from fedmm.reporting.plots import names_drawn
from fedmm.reporting.suites import display, formats
from fedmm.reporting.suites.figures import figures
from fedmm.reporting.suites.joining import as_numbers, joinings
from fedmm.reporting.suites.layout import ReportLayout
from fedmm.reporting.suites.records import read_folder
from fedmm.reporting.suites.table import SuiteTable
from fedmm.reporting.suites.tuning import tune
from fedmm.reporting.templating import render
from fedmm.reporting.terminal import show_table
from fedmm.reporting.wording import score
from fedmm.runs.opening import contradicts
from fedmm.runs.suite_folder import claimed_for_report
from fedmm.utils.console import printable, say
from fedmm.utils.errors import UserError, suggestion
from fedmm.utils.storage import replacing, write_text


def report(folder: Path, overrides: Sequence[str] = ()) -> None:
    title, layout, records = read_folder(folder)
    changes = read_overrides(overrides)
    changes = changes["report"] if isinstance(changes.get("report"), dict) else changes
    layout = validate(layout.model_dump() | changes, ReportLayout)
    chosen, choices = tune(records, layout) if layout.tune else (records, [])
    shown = [record.on_validation() for record in chosen] if layout.split == "validation" else chosen
    table, sites = SuiteTable(shown, layout), list(joinings(shown))
    if "reference" in changes and table.reference not in table.rows:
        raise UserError(
            f"reference is '{table.reference}', which is no row. {suggestion(table.reference, table.rows)}"
        )
    sections = [(display.scores(table), f"{title}. {display.caption(table)}")]
    differences = display.differences(table)
    if len(differences) > 1:
        sections.append((differences, display.differences_caption(table)))
    sections += [display.tuning(choices)] if choices else []
    sections += [(joining.grid(), joining.caption()) for joining in sites]
    by_folder = {run.folder: run for run in shown}
    flags = display.flags(table)
    flags += [
        f"{run.folder.name}: {run.fault}" for run in records if run.folder not in by_folder and run.fault
    ]
    edited = [
        f"Warning: {run.folder.name}: results.json is damaged or edited, as rounds.jsonl has other scores."
        for run in records
        if run.is_finished and contradicts(run.results, run.rounds)
    ]
    places = {run.folder: run.folder.relative_to(folder).as_posix() for run in records}

    with claimed_for_report(folder):
        write_table(
            folder / "results.csv",
            formats.for_csv(formats.runs_as_numbers(records, folder, by_folder if layout.tune else None)),
            plain=True,
        )
        write_table(folder / "table.csv", formats.for_csv(formats.cells_as_numbers(table)), plain=True)
        if sites:
            write_table(folder / "joining.csv", formats.for_csv(as_numbers(sites)), plain=True)
        listed = "".join(f"\n- {formats.markdown_text(flag)}" for flag in flags)
        write_text(
            folder / "table.md", printable("\n".join(formats.markdown(*each) for each in sections) + listed)
        )
        write_text(folder / "table.tex", "\n".join(formats.latex(*section) for section in sections))
        finished = (record.results for record in records if record.is_finished)
        names = {name for each in finished for name in names_drawn(each.classes, each.sites)}
        with drawing(
            [*names, *(word for record in records for pair in record.labels.items() for word in pair)]
        ):
            drawn = dict(figures(table))
            for name, figure in drawn.items():
                for kind in ("png", "pdf"):
                    # Publishers refuse the Type 3 fonts that matplotlib would embed.
                    with (
                        replacing(folder / "plots" / f"{name}.{kind}") as draft,
                        rc_context({"pdf.fonttype": 42}),
                    ):
                        figure.savefig(draft, format=kind, dpi=200)
            links = {run: quote(place) for run, place in places.items()}
            page = render(
                "suite.html.jinja",
                title=title,
                sections=sections,
                flags=[*flags, *edited],
                figures=drawn,
                records=records,
                shown=by_folder,
                is_test=layout.split == "test",
                links=links,
                score=score,
            )
        write_text(folder / "report.html", page)

    for grid, caption in sections:
        show_table(formats.for_terminal(grid))
        say(caption)
    say(
        "\n".join(
            ["** marks the best and * the second best.", *flags, *edited, f"Report: {folder / 'report.html'}"]
        )
    )
