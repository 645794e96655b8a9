"""`fedmm predict`: a table in, and the same table out with two more columns."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.data.rows import Row
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.pairs import PairsTable
from fedmm.data.tables.reading import NoHeader, key_of, read_sheet
from fedmm.data.tables.writing import check_kind, column_names, write_table
from fedmm.runs.saved import SavedRun
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, suggestion

ADDED = ("prediction", "probability")


def predict_table(
    folder: Path,
    source: Path,
    out: Path,
    overrides: Sequence[str] = (),
    client: str | None = None,
    classes: Sequence[str] | None = None,
) -> None:
    check_kind(out)
    run = SavedRun(folder, overrides)
    table = PairsTable(source, run.reading, one_of=run.modalities)
    if taken := [name for name in ADDED if table.sheet.place_of(name) is not None]:
        raise UserError(f"{source} already has a column '{taken[0]}'. Rename it, so that it is not lost.")
    _check_destination(source, out, [*table.sheet.header, *ADDED])
    for role in run.renamed_columns:
        if (name := getattr(run.reading.columns, role)) and table.place_of(role) is None:
            raise UserError(f"{source} has no column '{name}'. {suggestion(name, table.sheet.header)}")
    for modality in run.modalities:
        if table.place_of(modality) is None:
            say(f"{source.name} has no {modality} column (data.columns.{modality}): all rows have that gap.")
    by_line = {line.number: row for line, row in zip(table.sheet.lines, table.rows(), strict=True)}
    by_client: dict[int | None, dict[int, Row]] = defaultdict(dict)
    owners = table.values("client") if run.is_personal and client is None else [client or ""] * len(by_line)
    for (line, row), owner in zip(by_line.items(), owners, strict=True):
        try:
            by_client[run.client_named(owner or None)] |= {} if row.is_empty else {line: row}
        except UserError:
            if client is not None:
                raise
            table.findings.error(line, "No client of the run", run.client_advice, owner)
    table.findings.settle()
    if run.is_personal and by_client.get(None):
        say(f"{len(by_client[None]):,} row(s) name no client, and get the shared model's answer.")

    answers: dict[int, Sequence[Any]] = {}
    for owner_number, own in by_client.items():
        predictions = zip(own, run.predict(list(own.values()), owner_number, classes), strict=True)
        answers |= {line: (each.label, each.probability) for line, each in predictions if each}
    unanswered = Findings(source)
    for line in (line for line in by_line if line not in answers):
        unanswered.notice(line, f"No {' or '.join(run.modalities)}", "The prediction is left empty.")
    unanswered.settle()
    rows = [[*cells, *answers.get(line, (None, None))] for line, cells in table.sheet.lines]
    write_table(out, [[*table.sheet.header, *ADDED], *rows])
    say(f"{len(answers):,} predictions: {out}")


def _check_destination(source: Path, out: Path, header: Sequence[str]) -> None:
    """Only earlier predictions are replaced, and not if someone has added a column to them."""
    if not out.exists():
        return
    if out.samefile(source):
        raise UserError(f"--out is the table itself, {source}. Choose another file.")
    written = {"", *map(key_of, [*header, *column_names(header)])}
    try:
        if out.is_dir() or out.stat().st_size:
            read_sheet(
                out, lambda keys: set(ADDED) <= {key.lstrip("'") for key in keys} <= written, Findings(out)
            )
    except (NoHeader, UserError):
        raise UserError(
            f"{out} exists, and does not hold predictions for these columns. Choose another --out."
        ) from None
