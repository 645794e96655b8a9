"""Which rows of a table `fedmm evaluate` scores. None that a site is known to have contributed is."""

from fedmm.assembly.saved_run import SavedRun
from fedmm.data.rows import Row
from fedmm.data.sources.declared_table import drawn_singly
from fedmm.runs.ledger import Ledger, Release
from fedmm.runs.results import Federation
from fedmm.utils.errors import UserError

BySplit = dict[str, list[Row]]


def rows_to_score(splits: BySplit, has_splits: bool, run: SavedRun) -> tuple[list[Row], BySplit, list[str]]:
    """The rows that are scored, those that remain, and notes on how they were chosen."""
    federation, every = run.results.federation, [row for own in splits.values() for row in own]
    releases = _releases_in(federation) if federation else []
    contributed = set().union(*(each.marks.covered(every) for each in releases))
    rows, notes = every, []
    if "test" in splits:
        rows = splits["test"]
        if len(splits) > 1:
            notes.append("Only the rows marked test are scored. Set data.columns.split=null to score all.")
    elif federation and not releases:
        rows, notes = _held_out_by_plan(splits, has_splits, federation, run)
    if left_out := sum(row.id in contributed for row in rows):
        rows = [row for row in rows if row.id not in contributed]
        notes.append(
            f"{left_out:,} row(s) are not scored, as they or their group were contributed to the model."
        )
    if not rows:
        raise UserError(
            "Every row was contributed to the model, or none is held out, so none can be scored. "
            "Give a table of other rows, marked test in a split column."
        )
    ids = {row.id for row in rows}
    return rows, {split: [row for row in own if row.id not in ids] for split, own in splits.items()}, notes


def _releases_in(federation: Federation) -> list[Release]:
    """Those in this machine's ledger that the model was made from."""
    return [
        each
        for each in Ledger().releases
        if each.entry.id in federation.releases or federation.id in each.entry.federations
    ]


def _held_out_by_plan(
    splits: BySplit, has_splits: bool, federation: Federation, run: SavedRun
) -> tuple[list[Row], list[str]]:
    """The ledger here knows nothing of the model, so another machine may have contributed these rows."""
    is_split_ignored = run.settings.changes.get("data", {}).get("columns", {}).get("split", "") is None
    share, train = run.settings.whole["data"]["test_fraction"], splits.get("train", [])
    if not has_splits:
        share = federation.test_fraction or share
    if is_split_ignored or not (share or has_splits):
        every = [row for own in splits.values() for row in own]
        return every, [
            "Warning: no row is marked test. If these rows were contributed, the scores are optimistic."
        ]
    if not share:
        return splits.get("validation", []), ["No row is marked test, so those for validation are scored."]
    return drawn_singly(train, share, run.config.seed, "test")[1], [
        "Only the rows that the plan holds out are scored. To score a new table whole, mark it all test."
    ]
