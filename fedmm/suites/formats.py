"""A table for the terminal, Markdown, LaTeX and spreadsheets."""

import re
from typing import Any

from fedmm.suites.display import Grid, Shown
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
    header = [table.row_axis, *table.axes, "metric", "domain", "mean", "deviation", "seeds", "flagged"]
    lines: list[list[Any]] = [[*header, "difference", "margin", "published"]]
    for row in table.rows:
        for column in table.columns:
            if (entry := table.entry(row, column)).records:
                difference = (row != table.reference and table.difference(row, column)) or (None, None)
                lines.append(
                    [
                        *(row, *map(dict(column.place).get, table.axes), column.metric, column.domain),
                        *(entry.mean, entry.deviation, len(entry.figures), entry.is_flagged, *difference[:2]),
                        (table.published(row, column) or {}).get("accuracy"),
                    ]
                )
    return lines


def runs_as_numbers(table: Table, folders: list[str]) -> list[list[Any]]:
    axes = list(dict.fromkeys(key for record in table.records for key in record.labels))
    found = (name for record in table.records for name in record.results.get("metrics", ()))
    metrics = [name for name in dict.fromkeys(["accuracy", *found]) if not name.endswith("rows")]
    picks = ("validation_selected", "best_on_test")
    totals = ("trained_values", "communicated_values", "seconds")
    lines: list[list[Any]] = [[*axes, *metrics, *picks, *totals, "flag", "run"]]
    for record, folder in zip(table.records, folders, strict=True):
        results = record.results
        picked = [results[pick]["metrics"][record.headline] if results.get(pick) else None for pick in picks]
        figures = [*map(results.get("metrics", {}).get, metrics), *picked, *map(results.get, totals)]
        lines.append([*map(record.labels.get, axes), *figures, record.flag, folder])
    return lines
