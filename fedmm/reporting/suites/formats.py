"""A table for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from fedmm.reporting.suites.display import Grid, Shown
from fedmm.reporting.suites.records import SuiteRun
from fedmm.reporting.suites.table import SuiteTable
from fedmm.utils.console import printable

LATEX = {
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    "*": "{*}",  # at the start of a row, the line break before it would take it
}


def _one_line(text: str) -> str:
    """A line break would end a cell, or in LaTeX a paragraph. Other control characters are spelt out."""
    return printable(" ".join(text.split()))


def for_csv(lines: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Quotes hold a line break, so that stays."""
    return [[printable(cell) if isinstance(cell, str) else cell for cell in line] for line in lines]


def for_terminal(grid: Grid) -> list[list[str]]:
    return [[("", "** ", "* ")[cell.rank] + _one_line(cell.text) for cell in row] for row in grid]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&~$]|^#(?=#* ))", r"\\\1", _one_line(text))


def markdown(grid: Grid, caption: str) -> str:
    def cell(shown: Shown) -> str:
        return ("{}", "**{}**", "<u>{}</u>")[shown.rank].format(markdown_text(shown.text))

    header, *body = ([*map(cell, row)] for row in grid)
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{markdown_text(caption)}\n"


def latex(grid: Grid, caption: str) -> str:
    """It needs the packages booktabs and graphicx."""
    escapes = str.maketrans(LATEX)

    def cell(shown: Shown) -> str:
        return ("%s", r"\textbf{%s}", r"\underline{%s}")[shown.rank] % re.sub(
            r"^-(?=\d)", "$-$", _one_line(shown.text).translate(escapes)
        )

    header, *body = (" & ".join(map(cell, row)) + r" \\" for row in grid)
    lines = [
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{_one_line(caption).translate(escapes)}}}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def cells_as_numbers(table: SuiteTable) -> list[list[Any]]:
    """A line for each cell of the table, with fractions and not percent."""
    prefix = "validation_" if table.layout.split == "validation" else ""
    header = [table.row_axis, *table.axes, "metric", "domain", "mean", "deviation", "seeds", "flagged"]
    lines: list[list[Any]] = [[*header, "difference", "margin", "published"]]
    for row in table.rows:
        for column in table.columns:
            if (entry := table.entry(row, column)).records:
                difference = (row != table.reference and table.difference(row, column)) or (None, None)
                lines.append(
                    [
                        *(
                            row,
                            *map(dict(column.place).get, table.axes),
                            prefix + column.metric,
                            column.domain,
                        ),
                        *(entry.mean, entry.deviation, len(entry.figures), entry.is_flagged, *difference[:2]),
                        (table.published(row, column) or {}).get("accuracy"),
                    ]
                )
    return lines


def runs_as_numbers(
    records: Sequence[SuiteRun], folder: Path, chosen: Container[Path] | None
) -> list[list[Any]]:
    """With tuning, only the `chosen` runs have test scores, though the others' folders still hold theirs.

    `validation` is the last round's validation score, and `validation_selected` the best round's. The other
    scores are of test rows, and `test_at_selected_round` is that best round's.
    """
    axes = list(dict.fromkeys(key for record in records for key in record.labels))
    found = (name for record in records if record.is_finished for name in record.results.metrics)
    metrics = [name for name in dict.fromkeys(["accuracy", *found]) if not name.endswith("rows")]
    totals = ("trained_values", "communicated_values", "seconds")
    header = [*axes, *metrics, "validation_selected", "best_on_test", *totals, "flag", "run"]
    header += ["validation", "test_at_selected_round"]
    lines: list[list[Any]] = [header if chosen is None else [*header, "chosen"]]
    for record in records:
        is_shown = chosen is None or record.folder in chosen
        scores, selected, best = {}, None, None
        if is_shown and record.is_finished:
            scores, picks = (
                record.results.metrics,
                (record.results.validation_selected, record.results.best_on_test),
            )
            selected, best = (pick.metrics[record.headline] if pick else None for pick in picks)
        line = [
            *map(record.labels.get, axes),
            *map(scores.get, metrics),
            record.validation_score("validation_selected"),
            best,
        ]
        line += [getattr(record.results, key) if record.is_finished else None for key in totals]
        line += [record.flag if is_shown else record.fault, record.folder.relative_to(folder).as_posix()]
        line += [record.validation_score(), selected]
        lines.append(line if chosen is None else [*line, is_shown])
    return lines
