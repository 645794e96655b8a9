"""Which rows of a table `fedmm evaluate` scores. None that the model is known to have been given is."""

from pathlib import Path

from fedmm.assembly.dataset import load_data
from fedmm.assembly.saved_run import SavedRun
from fedmm.assembly.trained_rows import marks_of_trained, remembered_trained
from fedmm.data.leaks import Note, overlaps
from fedmm.data.rows import Row
from fedmm.data.sources.declared_table import drawn_singly
from fedmm.data.units import copies_of
from fedmm.runs.ledger import Ledger, Release
from fedmm.runs.results import Federation
from fedmm.utils.console import silenced
from fedmm.utils.errors import UserError

BySplit = dict[str, list[Row]]
Chosen = tuple[list[Row], list[Note]]


def rows_to_score(splits: BySplit, has_splits: bool, run: SavedRun) -> tuple[list[Row], BySplit, list[Note]]:
    """The rows that are scored, those that remain, and notes on how they were chosen."""
    federation = run.results.federation
    rows, notes = _at_a_site(splits, has_splits, federation, run) if federation else _simulated(splits, run)
    copies = set[str]()
    if federation and "test" not in splits and run.settings.rules > 1:  # as the site left them out
        held_out = {row.id for row in rows}
        copies = copies_of([row for row in _every(splits) if row.id not in held_out], rows)
    if copies:
        text = f"{len(copies):,} row(s) are not scored, as training rows have their picture or text."
        rows, notes = [row for row in rows if row.id not in copies], [*notes, Note(text)]
    if "test" in splits and len(splits) > 1:
        notes.insert(
            0, Note("Only the rows marked test are scored. Set data.columns.split=null to score all.")
        )
    if not rows:
        raise UserError(
            "The model was trained on every row, or none is held out, so none can be scored. "
            "Give a table of other rows, marked test in a split column."
        )
    ids = {row.id for row in rows} | copies
    return rows, {split: [row for row in own if row.id not in ids] for split, own in splits.items()}, notes


def _simulated(splits: BySplit, run: SavedRun) -> Chosen:
    """Rows that the user has marked test are scored even so, as they were in training."""
    rows, notes, own = splits.get("test") or _every(splits), [], None
    root = Path(run.results.config["data"].get("root") or "")
    if root.is_absolute() and root.exists():
        try:
            with silenced():
                own = load_data(run.settings.as_trained()).splits
        except UserError:
            notes.append(
                Note("The run's training rows could not be read, so the table was not checked against them.")
            )
    marks = remembered_trained(run.config.cache_dir, run.results.fingerprints["split"])
    if own and not marks:
        marks = marks_of_trained(own)
    if marks and (trained := marks.same_rows(rows)):
        if "test" not in splits:
            text = f"Warning: {len(trained):,} row(s) are not scored, as they are training rows of the run."
            notes.append(Note(text, sorted(trained)))
            rows = [row for row in rows if row.id not in trained]
        elif not own:
            notes.append(Note(f"Warning: {len(trained):,} test row(s) were trained on.", sorted(trained)))
    if own:
        notes += [
            *overlaps(own.train, {"test": rows}),
            *overlaps(own.validation, {"test": rows}, "validation"),
        ]
    return rows, notes


def _at_a_site(splits: BySplit, has_splits: bool, federation: Federation, run: SavedRun) -> Chosen:
    releases, every = _releases_in(federation), _every(splits)
    rows, notes = splits.get("test", every), list[Note]()
    if "test" not in splits and not releases:
        rows, notes = _held_out_by_plan(splits, has_splits, federation, run)
    contributed = set[str]().union(*(each.marks.covered(every) for each in releases))
    if left_out := sum(row.id in contributed for row in rows):
        notes.append(
            Note(f"{left_out:,} row(s) are not scored, as they or their group were contributed to the model.")
        )
    return [row for row in rows if row.id not in contributed], notes


def _every(splits: BySplit) -> list[Row]:
    return [row for own in splits.values() for row in own]


def _releases_in(federation: Federation) -> list[Release]:
    """Those in this machine's ledger that the model was made from."""
    return [
        each
        for each in Ledger().releases
        if each.entry.id in federation.releases or federation.id in each.entry.federations
    ]


def _held_out_by_plan(splits: BySplit, has_splits: bool, federation: Federation, run: SavedRun) -> Chosen:
    """The ledger here knows nothing of the model, so another machine may have contributed these rows."""
    is_split_ignored = run.settings.changes.get("data", {}).get("columns", {}).get("split", "") is None
    share = run.settings.whole["data"]["test_fraction"]
    if not has_splits:
        share = federation.test_fraction or share
    if is_split_ignored or not (share or has_splits):
        rows = _every(splits)
        text = "Warning: no row is marked test. If these rows were contributed, the scores are optimistic."
    elif share:
        rows = drawn_singly(splits.get("train", []), share, run.config.seed, "test")[1]
        text = (
            "Only the rows that the plan holds out are scored. To score a new table whole, mark it all test."
        )
    else:
        rows, text = (
            splits.get("validation", []),
            "No row is marked test, so those for validation are scored.",
        )
    return rows, [Note(text)]
