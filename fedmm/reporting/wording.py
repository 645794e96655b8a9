"""The sentences and tables that the terminal and the page have in common."""

from typing import Any

from fedmm.config.schema import Config
from fedmm.data.gaps import count_gaps
from fedmm.data.rows import MODALITIES, OTHER, Row
from fedmm.evaluation.metrics import METRICS
from fedmm.runs.preparation import Loaded
from fedmm.runs.results import headline_of, main_metric, scenario_of
from fedmm.utils.errors import first_few

Table = list[list[str]]  # its first row is the header

CASES = {
    "": "All rows",
    "base_": "Base classes",
    "novel_": "Novel classes",
    "complete_": "Complete pairs",
    "no_text_": "Came with no text",
    "no_image_": "Came with no image",
    "image_only_": "Image only",
    "text_only_": "Text only",
}
SHOWN = {  # besides the headline
    "single_label": ("accuracy", "macro_f1", "calibration_error"),
    "binary": ("accuracy", "macro_f1", "auroc", "calibration_error"),
    "multi_label": ("macro_f1", "micro_f1", "auroc", "calibration_error"),
}
MAX_SITE_LINES = 30
STATUSES = ("generated", "reused", "placeholder", "dropped", "failed", "rejected")


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def describe_data(config: Config, loaded: Loaded) -> list[str]:
    data, sizes = loaded.data, [len(rows) for rows in loaded.data.clients]
    name = config.data.name + (" (synthetic: drawn by code)" if loaded.source.synthetic else "")
    span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    several = ", any number a row" * loaded.splits.is_multi_label
    lines = [
        f"Data: {name}, {len(data.class_names)} classes{several}; {sum(sizes):,} training, "
        f"{len(data.validation):,} validation and {len(data.test):,} test rows.",
        f"Clients: {len(sizes):,} ({config.partition.name}), with {span} rows each.",
    ]
    if data.sites and (strays := sorted({row.site for row in data.test if row.site} - set(data.sites))):
        lines.append(
            f"Sites with test rows only are no clients, and have no personalised score: {first_few(strays)}."
        )
    if loaded.source.options.legacy:
        lines.append("The data is read and split as the first release did (data.legacy).")
    if loaded.splits.has_text:
        lines.append(_describe_gaps("Training", data.train))
    held_out = {"Validation": data.validation, "Test": data.test}
    return lines + [
        _describe_gaps(split, rows) for split, rows in held_out.items() if any(r.gap for r in rows)
    ]


def _describe_gaps(split: str, rows: list[Row]) -> str:
    complete, no_image, no_text = count_gaps(rows).values()
    return f"{split} rows: {complete:,} complete, {no_image:,} with no image, {no_text:,} with no text."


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


def title(results: dict[str, Any]) -> str:
    unused = {"calibration"} if results.get("objective") == "multi_label" else set()
    options = [(name, value) for name, value in results["method_options"].items() if name not in unused]
    variant = ", ".join(f"{name}: {value}" for name, value in options if isinstance(value, str))
    data = results["config"]["data"]["name"] + (" (synthetic)" if results["synthetic_data"] else "")
    aggregator = results["config"]["aggregator"]["name"]
    rule = "" if aggregator == "fedavg" else f", {aggregator}"
    return f"{results['method']}{f' ({variant})' if variant else ''} on {data}{rule}"


def shown_cases(metrics: dict[str, Any]) -> dict[str, str]:
    """A case that is just all the rows again is not shown twice."""
    copies = ["complete_", *(f"{one}_only_" for one in MODALITIES if not metrics[f"{OTHER[one]}_only_rows"])]
    figures = ("rows", "accuracy")
    repeated = [p for p in copies if all(metrics.get(p + name) == metrics[name] for name in figures)]
    return {p: case for p, case in CASES.items() if p not in repeated and metrics.get(f"{p}rows")}


def score_table(results: dict[str, Any]) -> Table:
    metrics = results["metrics"]
    groups = [(case, metrics, prefix) for prefix, case in shown_cases(metrics).items()]
    groups += [(f"Domain {domain}", own, "") for domain, own in (results.get("by_domain") or {}).items()]
    sites = list((results.get("by_site") or {}).items())
    groups += [(f"Site {site}", own, "") for site, own in sites if len(sites) <= MAX_SITE_LINES]
    shown = {main_metric(results), *SHOWN[results.get("objective", "single_label")]}
    titles = {name: title for name, title in METRICS.items() if name in shown}
    return [[f"Test, round {results['rounds']}", "Rows", *titles.values()]] + [
        [name, f"{own[f'{p}rows']:,}", *(percent(own.get(p + metric)) for metric in titles)]
        for name, own, p in groups
    ]


def result_notes(results: dict[str, Any]) -> list[str]:
    picks = {"validation_selected": "Selected on validation", "best_on_test": "Best on test (optimistic)"}
    notes, scenario, headline = _describe_clients(results), scenario_of(results), headline_of(results)
    unit = "" if headline == "accuracy" else f" {METRICS.get(headline, headline.replace('_', ' '))}"
    if scenario.headline_title:
        notes.append(f"{scenario.headline_title}: {percent(results['metrics'][headline])}.")
    notes += [
        f"{name}: {percent(pick['metrics'][headline])}{unit}, in round {pick['round']}."
        for key, name in picks.items()
        if (pick := results[key])
    ]
    notes.append(
        f"{results['trained_values']:,} values trained and {results['communicated_values']:,} communicated; "
        f"the rounds took {results['seconds']:,.0f} s."
    )
    rows = results["rows"]
    if rows["trained_on"] < rows["train"]:
        notes.append(
            f"It trained on {rows['trained_on']:,} of {rows['train']:,} rows; the others were dropped, "
            "or lack all that the method reads."
        )
    if results.get("cut_texts"):
        notes.append(describe_cuts(results["cut_texts"]))
    if results["diverged_updates"]:
        notes.append(f"{results['diverged_updates']:,} update(s) were not finite, and were left out.")
    warnings = [f"Warning: {warning}" for warning in results.get("warnings", ())]
    return [*notes, *results.get("data_notes", ()), *warnings]


def describe_cuts(texts: int) -> str:
    return f"{texts:,} text(s) were longer than the model reads, and were cut."


def _describe_clients(results: dict[str, Any]) -> list[str]:
    if not results.get("by_client"):
        return []
    scored = {
        None: "own model on all test rows",
        "local": "model after its local training, on test rows in its own label proportions",
        "adapted": "version of the last model, on test rows in its own label proportions",
    }[results["personal_model"]]
    metric = main_metric(results)
    scores = [client[metric] for client in results["by_client"] if client[metric] is not None]
    lowest, highest = (percent(pick(scores, default=None)) for pick in (min, max))
    what = "accuracies" if metric == "accuracy" else f"scores in {METRICS[metric]}"
    if results.get("sites"):
        scored = scored.replace("test rows in its own label proportions", "its own site's test rows")
    return [
        f"Scores are the mean, weighted by size, of each client's {scored}.",
        f"The clients' {what} run from {lowest} to {highest}.",
    ]
