"""The sentences and tables that tell of the data and its fills, in the terminal and on a page."""

from typing import Any

from fedmm.assembly.dataset import Dataset
from fedmm.config.schema import Config
from fedmm.data.gaps import classes_without, count_gaps
from fedmm.data.rows import MODALITIES, Row, are_usual
from fedmm.evaluation.score_names import is_fraction
from fedmm.utils.errors import first_few

Table = list[list[str]]  # its first row is the header

MOST_NAMED = 20  # classes
STATUSES = ("generated", "reused", "placeholder", "dropped", "failed", "rejected")


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def score(value: float | None, metric: str) -> str:
    return percent(value) if value is None or is_fraction(metric) else f"{value:.4f}"


def describe_data(config: Config, dataset: Dataset) -> list[str]:
    data, sizes = dataset.data, [len(rows) for rows in dataset.data.clients]
    name = config.data.name + (" (synthetic: drawn by code)" if dataset.source.synthetic else "")
    span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    several = ", any number a row" if dataset.splits.is_multi_label else ""
    lines = [
        f"Data: {name}, {len(data.class_names)} classes{several}; {sum(sizes):,} training, "
        f"{len(data.validation):,} validation and {len(data.test):,} test rows.",
        f"Clients: {len(sizes):,} ({config.partition.name}), with {span} rows each.",
    ]
    if data.sites and (strays := sorted({row.site for row in data.test if row.site} - set(data.sites))):
        lines.append(
            f"Sites with test rows only are no clients, and have no personalised score: {first_few(strays)}."
        )
    if dataset.source.options.legacy:
        lines.append("The data is read and split by the earlier rules (data.legacy).")
    if not are_usual(dataset.splits.inputs):
        lines.append(
            f"Inputs: {', '.join(f'{name} ({kind})' for name, kind in dataset.splits.inputs.items())}."
        )
    if dataset.splits.has_text or not are_usual(dataset.splits.inputs):
        lines.append(_describe_gaps("Training", data.train))
    is_by_class = config.missing.classes_without_image or config.missing.classes_without_text
    if is_by_class and (emptied := len(dataset.splits.train) - sum(sizes)):
        lines.append(f"{emptied:,} training row(s) are left out, as the gaps by class leave them nothing.")
    for modality, labels in classes_without(data.train).items():
        names = first_few((data.class_names[label] for label in labels), MOST_NAMED)
        lines.append(f"{len(labels):,} class(es) have no training {modality} at any client: {names}.")
    held_out = {"Validation": data.validation, "Test": data.test}
    return lines + [
        _describe_gaps(split, rows) for split, rows in held_out.items() if any(row.gaps() for row in rows)
    ]


def _describe_gaps(split: str, rows: list[Row]) -> str:
    return f"{split} rows: {gaps_in(rows)}."


def gaps_in(rows: list[Row]) -> str:
    counts = count_gaps(rows)
    is_record, complete = bool(rows) and rows[0].is_record, counts.pop("complete")
    lacking = [
        f"{count:,} with no {key.removeprefix('no_')}"
        for key, count in counts.items()
        if count or not is_record
    ]
    return ", ".join([f"{complete:,} complete", *lacking])


def completion_table(summary: dict[str, Any]) -> Table:
    table = [["Gap", "Filled by", *(status.capitalize() for status in STATUSES)]]
    for modality, generator in summary["generators"].items():
        failed = sum(failure["rows"] for failure in summary["failures"] if failure["modality"] == modality)
        counts = [failed if status == "failed" else summary[status][modality] for status in STATUSES]
        table.append([modality, generator, *(f"{count:,}" for count in counts)])
    return table


def completion_notes(summary: dict[str, Any]) -> list[str]:
    notes = [
        f"{failure['rows']:,} {failure['modality']} gap(s) got a masked placeholder: {failure['cause']}."
        for failure in summary["failures"]
    ]
    if summary["cut_prompts"]:
        notes.append(f"{summary['cut_prompts']:,} prompt(s) were longer than the model reads, and were cut.")
    if (agreement := summary["agreement"]) and agreement["threshold"] is not None:
        notes.append(f"Fills with an agreement under {agreement['threshold']} were rejected and masked.")
    return notes


def agreement_table(agreement: dict[str, Any]) -> Table:
    titles = {"real": "Real pairs"} | {modality: f"Filled {modality}s" for modality in MODALITIES}
    return [["Agreement (cosine)", "Rows", "Mean", "5th percentile", "95th percentile"]] + [
        [title, f"{spread['rows']:,}", *(f"{spread[figure]:.3f}" for figure in ("mean", "p05", "p95"))]
        for group, title in titles.items()
        if (spread := agreement[group])
    ]


def describe_cuts(texts: int) -> str:
    return f"{texts:,} text(s) were longer than the model reads, and were cut."
