"""A table for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from fedmm.suites.display import Grid, Shown
from fedmm.suites.records import Record
from fedmm.suites.table import Table

LATEX = {
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
}


def for_terminal(grid: Grid) -> list[list[str]]:
    return [[("", "** ", "* ")[cell.rank] + cell.text for cell in row] for row in grid]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))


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
            r"^-(?=\d)", "$-$", shown.text.translate(escapes)
        )

    header, *body = (" & ".join(map(cell, row)) + r" \\" for row in grid)
    lines = [
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{caption.translate(escapes)}}}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def cells_as_numbers(table: Table) -> list[list[Any]]:
    """A line for each cell of the table, with fractions and not percent."""
    prefix = "validation_" * (table.layout.split == "validation")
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
    records: Sequence[Record], folder: Path, chosen: Container[Path] | None
) -> list[list[Any]]:
    """With tuning, only the `chosen` runs have test scores."""
    axes = list(dict.fromkeys(key for record in records for key in record.labels))
    found = (name for record in records for name in record.results.get("metrics", ()))
    metrics = [name for name in dict.fromkeys(["accuracy", *found]) if not name.endswith("rows")]
    totals = ("trained_values", "communicated_values", "seconds")
    header = [*axes, *metrics, "validation_selected", "best_on_test", *totals, "flag", "run"]
    lines: list[list[Any]] = [
        [*header, "validation", "test_at_selected_round", *["chosen"] * (chosen is not None)]
    ]
    for record in records:
        is_shown = chosen is None or record.folder in chosen
        results = record.results if is_shown else {}
        selected, best = (
            results[pick]["metrics"][record.headline] if results.get(pick) else None
            for pick in ("validation_selected", "best_on_test")
        )
        lines.append(
            [
                *map(record.labels.get, axes),
                *map(results.get("metrics", {}).get, metrics),
                *(record.validation_score("validation_selected"), best, *map(record.results.get, totals)),
                *(record.flag if is_shown else record.fault, record.folder.relative_to(folder).as_posix()),
                *(record.validation_score(), selected, *[is_shown] * (chosen is not None)),
            ]
        )
    return lines
