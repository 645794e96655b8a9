"""A table's cells as words and marks, which every format then only has to escape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedmm.evaluation.score_names import is_fraction, sign_of
from fedmm.reporting.suites.records import NOT_SCORED, SuiteRun
from fedmm.reporting.suites.table import SuiteTable, TableColumn, describe
from fedmm.reporting.suites.tuning import TunedValue
from fedmm.utils.errors import first_few

FLAG = "!"
ROUNDS = {
    "last": "the last round",
    "validation_selected": "the round selected on validation",
    "best_on_test": "the best round on test, which is optimistic",
}


@dataclass(frozen=True)
class Shown:
    text: str
    rank: int = 0  # 1 for the best, 2 for the second best
    records: Sequence[SuiteRun] = ()


Grid = list[list[Shown]]  # its first row is the header


def _number(score: float | None, metric: str, sign: str = "") -> str:
    """A fraction is in percent, and any other score as its metric gave it."""
    if score is None:
        return "n/a"
    return f"{100 * score:{sign}.1f}" if is_fraction(metric) else f"{score:{sign}.4f}"


def _unit(metrics: Iterable[str]) -> str:
    kinds = set(map(is_fraction, metrics))
    if len(kinds) > 1:
        return " (the built-in ones in percent)"
    return " in percent" if all(kinds) else ""


def _ranks(means: dict[str, float | None], metric: str) -> dict[str, int]:
    """Figures that are shown alike share a rank."""
    shown = {
        row: sign_of(metric) * float(_number(mean, metric)) for row, mean in means.items() if mean is not None
    }
    top = sorted(set(shown.values()), reverse=True)[:2] if len(shown) > 1 else []
    return {row: 1 + top.index(figure) for row, figure in shown.items() if figure in top}


def _figures(table: SuiteTable, column: TableColumn) -> list[Shown]:
    entries = {row: table.entry(row, column) for row in table.rows}
    sound = {row: entry.mean for row, entry in entries.items() if entry.is_sound}
    ranks = _ranks(sound, column.metric) if table.is_comparable(column.place) else {}
    cells = []
    for row, entry in entries.items():
        words = (
            ["not pooled" if entry.is_mixed else _number(entry.mean, column.metric)] if entry.records else []
        )
        if entry.is_unscored:
            words = [NOT_SCORED]
        if entry.deviation is not None:
            words.append(f"± {_number(entry.deviation, column.metric)}")
        if entry.figures:
            words.append(f"({len(entry.figures)})")
        if entry.is_flagged:
            words.append(FLAG)
        if paper := table.published(row, column):
            words.append(f"[{_number(paper['accuracy'], 'accuracy')}]")
        cells.append(Shown(" ".join(words), ranks.get(row, 0), entry.records))
    return [Shown(column.title), *cells, Shown(_number(table.chance(column), column.metric))]


def scores(table: SuiteTable) -> Grid:
    columns = [[Shown(name) for name in (table.row_axis, *table.rows, "chance")]]
    columns += [_figures(table, column) for column in table.columns]
    if len(table.places) > 1:
        means = {row: table.average(row) for row in table.rows}
        flagged = {
            row for row in table.rows if any(table.entry(row, each).is_flagged for each in table.columns)
        }
        ranked = set(table.rows) - flagged if all(map(table.is_comparable, table.places)) else set()
        metric = table.averaged_metric or "accuracy"
        ranks = _ranks({row: means[row] for row in ranked}, metric)
        cells = [
            Shown(_number(mean, metric) + (f" {FLAG}" if row in flagged else ""), ranks.get(row, 0))
            for row, mean in means.items()
        ]
        columns.append([Shown("Avg."), *cells, Shown("")])
    if len(table.counted) > 1 and table.reference in table.rows:
        wins = ["" if row == table.reference else str(table.wins(row)) for row in table.rows]
        columns.append([Shown(text) for text in ("#", *wins, "")])
    return [list(row) for row in zip(*columns, strict=True)]


def differences(table: SuiteTable) -> Grid:
    """Only the header, if there is nothing to compare."""

    def cell(row: str, column: TableColumn) -> Shown:
        if (found := table.difference(row, column)) is None:
            return Shown("n/a")
        mean, margin, seeds = found
        interval = "" if margin is None else f" ± {_number(margin, column.metric)}"
        is_flagged = any(table.entry(each, column).is_flagged for each in (row, table.reference))
        return Shown(f"{_number(mean, column.metric, '+')}{interval} ({seeds}){f' {FLAG}' * is_flagged}")

    columns = [column for column in table.columns if column.is_headline]
    others = [row for row in table.rows if row != table.reference] if table.reference in table.rows else []
    header = [Shown(f"minus {table.reference}"), *(Shown(column.title) for column in columns)]
    return [header, *([Shown(row), *(cell(row, column) for column in columns)] for row in others)]


def _mean_over_sites(run: SuiteRun) -> str | None:
    """Where each site is scored on its own rows, the mean may not be that of a plain run."""
    if not (run.is_finished and run.results.sites and "scenario.site_weights" in run.settings):
        return None
    if run.settings["scenario.site_weights"] == "training_rows":
        return "Sites count by their training rows, whereas fedmm train counts each test row once."
    return "Each test row of a site that trains counts once, as in fedmm train."


def caption(table: SuiteTable) -> str:
    metric = " or ".join(dict.fromkeys(each.results.metric for each in table.records if each.is_finished))
    unit = _unit(column.metric for column in table.columns)
    sentences = [
        f"{table.layout.split.capitalize()} {table.layout.metric or metric or 'accuracy'}{unit} at "
        f"{ROUNDS[table.layout.round]}: the mean ± the population deviation (number of seeds)."
    ]
    sentences += dict.fromkeys(filter(None, (_mean_over_sites(each) for each in table.records)))
    if table.layout.tune:
        sentences.append(f"{' and '.join(table.layout.tune)}: chosen on validation rows.")
    if any(record.results.synthetic_data for record in table.records if record.is_finished):
        sentences.append("The data is synthetic.")
    if len(table.counted) > 1 and table.reference in table.rows:
        sentences.append(f"# counts the columns in which a row beats {table.reference}.")
    if any(table.entry(row, column).is_flagged for row in table.rows for column in table.columns):
        unscored = "unscored, " if any(record.is_unscored for record in table.records) else ""
        sentences.append(
            f"{FLAG} marks a cell with a missing, {unscored}diverged or chance-level run; it is not ranked."
        )
    papers = {
        paper["source"]
        for row in table.rows
        for each in table.columns
        if (paper := table.published(row, each))
    }
    return " ".join([*sentences, *(f"In brackets: {source}." for source in sorted(papers))])


def differences_caption(table: SuiteTable) -> str:
    unit = " in points" if all(is_fraction(column.metric) for column in table.columns) else ""
    return f"Paired by seed: the mean difference{unit} ± its 95% t-interval (number of pairs)."


def tuning(choices: Sequence[TunedValue]) -> tuple[Grid, str]:
    """Every candidate's validation score, and a caption."""

    def name(choice: TunedValue) -> str:
        seeds = [("seed", " ".join(choice.seeds))] if choice.seeds else []
        return describe([*choice.where, *seeds]) or "base"

    candidates = list(dict.fromkeys(candidate for choice in choices for candidate in choice.scores))
    grid = [[Shown(text) for text in ("Tuning", *map(describe, candidates))]]
    for choice in choices:
        scores = choice.scores
        cells = [
            Shown(_number(scores[each], choice.metric), each == choice.best) if each in scores else Shown("")
            for each in candidates
        ]
        grid.append([Shown(name(choice)), *cells])
    unit = _unit(choice.metric for choice in choices)
    sentences = [f"Validation scores{unit}; the best in each line was chosen."]
    if any(choice.seeds for choice in choices):
        sentences.append("Seeds with other test rows, or other finished candidates, choose for themselves.")
    if ends := [f"{axis} for {name(choice)}" for choice in choices for axis in choice.ends()]:
        sentences.append(f"The best is at an end of the grid, so try further: {first_few(ends, 6)}.")
    return grid, " ".join(sentences)


def flags(table: SuiteTable) -> list[str]:
    lines = [f"{record.folder.name}: {record.flag}" for record in table.records if record.flag]
    unlike = [describe(place) or "the table" for place in table.places if not table.is_comparable(place)]
    lines += [f"Not ranked, as the runs have different data: {where}" for where in unlike]
    mixed = (table.entry(row, column) for row in table.rows for column in table.columns if column.is_headline)
    return lines + [
        f"Not pooled, as protocols or data differ: {', '.join(r.folder.name for r in entry.records)}"
        for entry in mixed
        if entry.is_mixed
    ]
