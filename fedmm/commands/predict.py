"""`fedmm predict`: a table in, and the same table out with its predictions.

The table is read a chunk at a time: once to check it, once to predict, and again to write it out.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fedmm.assembly.saved_run import SavedRun
from fedmm.commands.further_columns import FurtherColumns
from fedmm.commands.prediction_file import ADDED, PredictionFile
from fedmm.config.trust import Trust, no_code
from fedmm.data.fields import with_known_values
from fedmm.data.tables.columns import INPUT, Cells
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.lines import Line
from fedmm.data.tables.pairs import PairsTable
from fedmm.data.tables.reading import Sheet
from fedmm.data.tables.writing import check_kind, write_table
from fedmm.evaluation.decisions import Decisions
from fedmm.utils.console import progress, say
from fedmm.utils.errors import UserError, suggestion
from fedmm.utils.permissions import private_mode

CHUNK_ROWS = 4096
UNANSWERED = -1


class Answered:
    """A table's rows with their answers, each a name and its probability. One takes twelve bytes."""

    def __init__(self, sheet: Sheet, added: Sequence[str], further: Sequence[str]) -> None:
        """The `further` columns follow those of the answers."""
        self.sheet, self.header = sheet, [*sheet.top.cells, *added, *further]
        self.labels, self.chances = array("i"), array("d")
        self.numbers: dict[str, int] = {}  # of the different names
        self.width, self.blanks = len(added) // 2, (None,) * len(further)
        self.further: list[Sequence[Any]] = []

    def add(self, answers: Sequence[tuple[str, float]] = (), further: Sequence[Any] = ()) -> None:
        self.labels.extend(
            [self.numbers.setdefault(name, len(self.numbers)) for name, _ in answers]
            or [UNANSWERED] * self.width
        )
        self.chances.extend([chance for _, chance in answers] or [0] * self.width)
        self.further.append(further or self.blanks)

    def __len__(self) -> int:
        return (len(self.labels) - self.labels.count(UNANSWERED)) // self.width

    def __iter__(self) -> Iterator[list[Any]]:
        yield self.header
        names, answers = list(self.numbers), zip(self.labels, self.chances, strict=True)
        for line, further in zip(self.sheet.lines(Findings(Path())), self.further, strict=True):
            own = ((None, None) if n == UNANSWERED else (names[n], p) for n, p in islice(answers, self.width))
            yield [*line.cells, *chain.from_iterable(own), *further]


def predict_table(
    folder: Path,
    source: Path,
    out: Path,
    overrides: Sequence[str] = (),
    client: str | None = None,
    classes: Sequence[str] | None = None,
    top: int = 0,
    trust: Trust = no_code,
    explains: bool = False,
) -> None:
    check_kind(out)
    run, stamp = SavedRun(folder, overrides, trust=trust), _stamp(source)
    settings = run.settings
    table = PairsTable(
        source, settings.reading, (), run.task.inputs, settings.legacy, settings.rules, settings.former_root
    )
    top = min(top, len(classes or run.results.classes))
    added = [*ADDED, *(f"top_{rank}{end}" for rank in range(1, top + 1) for end in ("", "_probability"))]
    if explains:
        run.require_explanations()
    further = FurtherColumns(run.task.inputs, run.flags_unfamiliar, explains, out, source.parent)
    _check_columns(run, table, [*added, *further.header])
    header = [*table.sheet.header, *ADDED]
    destination = PredictionFile(out, source, header, run.config.cache_dir, further.explained)
    destination.output.require_free()
    count = _check_rows(run, table, client)
    check_kind(out, count)

    unanswered = table.findings = Findings(source)
    with run.choosing_among(classes) as names, progress("Predicting", count, "row", keep=False) as bar:
        answered = Answered(table.sheet, added, further.header)
        for lines in _chunks(table.sheet, Findings(source)):
            cells = table.cells(lines)
            rows = table.rows(cells)
            found: dict[int, tuple[Any, ...]] = {}
            for batch in run.answers(rows, _owners(run, cells, lines, client), bar, explains):
                answers = zip(_answers(run, batch.decisions, names, top), further.cells(batch), strict=True)
                found.update(zip(batch.places, answers, strict=True))
            for place, line in enumerate(lines):
                answered.add(*found.get(place, ()))
                if place not in found:
                    cause = f"No {' or '.join(run.task.modalities)}"
                    unanswered.notice(line.number, cause, "The prediction is left empty.")
    unanswered.settle()
    if _stamp(source) != stamp:
        raise UserError(f"{source} changed while it was being read. Run the command again.")
    with destination.output.claimed():  # which looks again, since someone may have edited it meanwhile
        write_table(out, answered, types=table.sheet.types, mode=private_mode(out.parent))
        destination.note_as_ours()
    say(f"{len(answered):,} predictions: {out}")
    if run.flags_unfamiliar:
        say(further.summary())


def _answers(
    run: SavedRun, decisions: Decisions, names: Sequence[str], top: int
) -> list[list[tuple[str, float]]]:
    """Each row's prediction, and then its likeliest classes."""
    labels, sure, chances = decisions.labels(), decisions.confidence, decisions.chances
    ranked, order = (each[:, :top].tolist() for each in chances.sort(descending=True, stable=True))
    return [
        [
            (run.settings.separator.join(names[label] for label in own), chance),
            *zip((names[label] for label in likeliest), theirs, strict=True),
        ]
        for own, chance, likeliest, theirs in zip(labels, sure.tolist(), order, ranked, strict=True)
    ]


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


def _chunks(sheet: Sheet, findings: Findings) -> Iterator[list[Line]]:
    lines = sheet.lines(findings)
    return iter(lambda: list(islice(lines, CHUNK_ROWS)), [])


def _check_columns(run: SavedRun, table: PairsTable, added: Sequence[str]) -> None:
    source, sheet = table.path, table.sheet
    if taken := [name for name in added if sheet.place_of(name) is not None]:
        raise UserError(f"{source} already has a column '{taken[0]}'. Rename it, so that it is not lost.")
    for role, name in run.settings.reading.columns.named():
        if role in run.settings.renamed_columns and sheet.place_of(name) is None:
            raise UserError(f"{source} has no column '{name}'. {suggestion(name, sheet.header)}")
    for modality in run.task.modalities:
        if table.place_of(INPUT + modality) is None:
            role = run.task.kinds[modality].replace("field", "fields")
            say(f"{source.name} has no {modality} column (data.columns.{role}): all rows have that gap.")
    if sheet.titles:
        say(f"{source.name}: the {sheet.titles} row(s) above the header are not copied.")
    if sheet.is_workbook:
        say(f"{source.name}: its cells' values are copied, but not their formats, links or formulas.")


def _check_rows(run: SavedRun, table: PairsTable, client: str | None) -> int:
    """All problems are found before any work. Returns the number of rows."""
    count = unowned = 0
    if client is not None:
        run.client_named(client or None)
    with progress("Checking", None, "row", keep=False) as bar:
        for lines in _chunks(table.sheet, table.findings):
            cells = table.cells(lines)
            table.check_pictures(cells, with_looks=False)
            with_known_values(table.unnamed_rows(cells), run.task.fields, tells=False)
            owners = zip(lines, _owners(run, cells, lines, client), strict=True)
            unowned += sum(owner is None and not line.is_blank for line, owner in owners)
            count += len(lines)
            bar.update(len(lines))
    table.findings.settle()
    if run.is_personal and unowned:
        say(f"{unowned:,} row(s) name no client, and get the shared model's answer.")
    return count


def _owners(run: SavedRun, cells: Cells, lines: Sequence[Line], client: str | None) -> list[int | None]:
    if client is not None or not run.is_personal:
        return [run.client_named(client or None)] * len(lines)
    owners: list[int | None] = []
    for line, name in zip(lines, cells.values("client"), strict=True):
        try:
            owners.append(None if line.is_blank else run.client_named(name or None))
        except UserError:
            cells.findings.error(line.number, "No client of the run", run.client_advice, name)
            owners.append(None)
    return owners
