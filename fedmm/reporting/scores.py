"""The sentences and tables that tell a run's scores, in the terminal and on its page."""

from pathlib import PurePath
from typing import Any

from fedmm.data.rows import MODALITIES, OTHER
from fedmm.evaluation.metrics import METRICS
from fedmm.reporting.wording import Table, describe_cuts, percent
from fedmm.runs.results import headline_of, main_metric, scenario_of
from fedmm.utils.errors import first_few

Results = dict[str, Any]  # a run's, or an evaluation's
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
MOST_SITE_LINES = 30
MISCALIBRATED = 0.1
UNSCORED = "No rows were scored here. A site can score the model on its own table with fedmm evaluate."


def title(results: Results) -> str:
    unused = {"calibration"} if results.get("objective") == "multi_label" else set()
    options = [(name, value) for name, value in results["method_options"].items() if name not in unused]
    variant = ", ".join(f"{name}: {value}" for name, value in options if isinstance(value, str))
    data, aggregator = results["config"]["data"], results["config"]["aggregator"]["name"]
    name = PurePath(data["root"]).name if data["name"] == "table" and data["root"] else data["name"]
    if federation := results.get("federation"):
        name = (
            f"the site {federation['site']}"
            if "site" in federation
            else f"{len(federation['sites']):,} site(s)"
        )
    rule = "" if aggregator == "fedavg" else f", {aggregator}"
    name += " (synthetic)" * results["synthetic_data"]
    return f"{results['method']}{f' ({variant})' if variant else ''} on {name}{rule}"


def span(interval: list[float] | None) -> str:
    return f"{100 * interval[0]:.1f} to {percent(interval[1])}" if interval else "n/a"


def headline_name(results: Results) -> str:
    return scenario_of(results).headline_title or METRICS[headline_of(results)]


def headline_context(results: Results) -> str:
    """What the headline figure rests on, and what it must beat."""
    interval = f"; 95% interval {span(results['interval'])}" if results.get("interval") else ""
    constant = (results.get("answers") or {}).get(f"constant_{headline_of(results)}")
    rival = "" if constant is None else f" The best constant answer scores {percent(constant)}."
    return f"On {results['metrics']['rows']:,} test rows{interval}.{rival}"


def shown_cases(metrics: dict[str, Any]) -> dict[str, str]:
    """A case that is just all the rows again is not shown twice."""
    copies = [
        *("complete_", "no_text_", "no_image_"),
        *(f"{one}_only_" for one in MODALITIES if not metrics.get(f"{OTHER[one]}_only_rows")),
    ]
    figures = ("rows", "accuracy")
    repeated = [p for p in copies if all(metrics.get(p + name) == metrics[name] for name in figures)]
    return {p: case for p, case in CASES.items() if p not in repeated and metrics.get(f"{p}rows")}


def pattern_of(results: Results, prefix: str) -> dict[str, Any]:
    """Empty for a run of the first release."""
    return (results.get("by_pattern") or {}).get(prefix.rstrip("_") or "all", {})


def figures_of(results: Results, prefix: str) -> dict[str, Any]:
    figures = {name: results["metrics"].get(prefix + name) for name in (*METRICS, "rows")}
    return figures | {"interval": pattern_of(results, prefix).get("interval")}


def score_table(results: Results, with_sites: bool = True) -> Table:
    groups = [(case, figures_of(results, prefix)) for prefix, case in shown_cases(results["metrics"]).items()]
    groups += [(f"Domain {domain}", own) for domain, own in (results.get("by_domain") or {}).items()]
    sites = results.get("by_site") or {}
    if with_sites and len(sites) <= MOST_SITE_LINES:
        groups += [(f"Site {site}", own) for site, own in sites.items()]
    return _table(results, f"Test, round {results['rounds']}", groups)


def site_table(results: Results) -> Table:
    """Of the sites, or else of the clients' own models; the worst first."""
    clients = {str(own["client"]): own for own in results.get("by_client") or ()}
    groups, metric = results.get("by_site") or clients, main_metric(results)
    ordered = sorted(groups.items(), key=lambda pair: 2 if pair[1][metric] is None else pair[1][metric])
    return _table(results, "Site" if results.get("by_site") else "Client", ordered) if groups else []


def _table(results: Results, corner: str, groups: list[tuple[str, dict[str, Any]]]) -> Table:
    first, *rest = dict.fromkeys((main_metric(results), *SHOWN[results.get("objective", "single_label")]))
    spans = ["interval"] * any(own.get("interval") for _, own in groups)
    return [
        [corner, "Rows", METRICS[first], *["95% interval"] * len(spans), *map(METRICS.__getitem__, rest)]
    ] + [
        [
            name,
            f"{own['rows']:,}",
            percent(own.get(first)),
            *(span(own.get(key)) for key in spans),
            *(percent(own.get(key)) for key in rest),
        ]
        for name, own in groups
    ]


def warnings_of(results: Results) -> list[str]:
    leaks = [note for note in results.get("data_notes", ()) if note.startswith("Warning")]
    return [*leaks, *(f"Warning: {warning}" for warning in results.get("warnings", ()))]


def score_notes(results: Results) -> list[str]:
    findings = [note for note in results.get("data_notes", ()) if not note.startswith("Warning")]
    return [
        *_describe_evaluation(results),
        *_describe_sites(results),
        *_describe_privacy(results),
        *_describe_clients(results),
        *_describe_calibration(results),
        *findings,
    ]


def _describe_evaluation(results: Results) -> list[str]:
    if not (evaluation := results.get("evaluation")):
        return []
    changes = f", with {' '.join(evaluation['overrides'])}" if evaluation["overrides"] else ""
    return [
        f"This is the run {evaluation['run']}, scored on {evaluation['table'] or 'its test rows'}{changes}."
    ]


def _describe_sites(results: Results) -> list[str]:
    if not (federation := results.get("federation")):
        return []
    lines = [f"The sites: {first_few(federation['sites'], 20)}."]
    lines += ["These scores are of this site's own test rows."] * ("site" in federation)
    return lines + [
        f"{site} missed {count:,} round(s), wholly or in part."
        for site, count in federation.get("absent", {}).items()
    ]


def _describe_privacy(results: Results) -> list[str]:
    if not (spent := results.get("privacy")):
        return []
    who = (
        "each client adds its own noise"
        if spent["noise"] == "clients"
        else "the server is trusted to add the noise"
    )
    return [
        f"The shared model is ({spent['epsilon']:.3g}, {spent['delta']:g})-differentially private for each "
        f"{spent['unit']}; {who}. What a folder tells of its own rows, such as scores, is not covered."
    ]


def _describe_calibration(results: Results) -> list[str]:
    if fitted := results.get("calibration"):
        rows = max(own["rows"] for own in fitted.values())
        filled = [
            each
            for each, counts in results.get("filled_test", {}).items()
            if counts and f"filled_{each}" not in fitted
        ]
        but = f" None had a filled {' or '.join(filled)}, so such rows are scaled as complete ones." * bool(
            filled
        )
        return [f"Probabilities are calibrated by pattern of gaps, on up to {rows:,} validation rows.{but}"]
    bins = pattern_of(results, "").get("reliability", ())
    sure, right = (sum(each[key] * each["share"] for each in bins) for key in ("confidence", "accuracy"))
    if abs(sure - right) < MISCALIBRATED or results["objective"] == "multi_label" or results.get("privacy"):
        return []
    remedy = (
        "data.val_fraction=0.1"
        if results["config"].get("calibrate")
        else "calibrate=true and validation rows"
    )
    return [
        f"On average the model is {sure:.0%} sure and {right:.0%} right. To calibrate, train with {remedy}."
    ]


def training_notes(results: Results) -> list[str]:
    if "evaluation" in results or "site" in results.get("federation", ()):
        return []
    picks = {
        "validation_selected": "Test score of the round selected on validation",
        "best_on_test": "Best on test (optimistic)",
    }
    headline, rows = headline_of(results), results["rows"]
    unit = "" if headline == "accuracy" else f" {METRICS.get(headline, headline.replace('_', ' '))}"
    notes = [
        f"{name}: {percent(pick['metrics'][headline])}{unit}, in round {pick['round']}."
        for key, name in picks.items()
        if (pick := results[key]) and results["rounds"] > 1
    ]
    notes.append(
        f"{results['trained_values']:,} values trained and {results['communicated_values']:,} communicated; "
        f"the rounds took {results['seconds']:,.0f} s."
    )
    if rows["trained_on"] != rows["train"]:
        notes.append(
            f"It trained on {rows['trained_on']:,} of {rows['train']:,} rows; the others were dropped, "
            "or lack all that the method reads."
        )
    if results.get("cut_texts"):
        notes.append(describe_cuts(results["cut_texts"]))
    if results["diverged_updates"]:
        notes.append(f"{results['diverged_updates']:,} update(s) were not finite, and were left out.")
    return notes


def _describe_clients(results: Results) -> list[str]:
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
    own_rows = results.get("sites") and not results["personal_model"]
    return [
        f"Scores are the mean, weighted by size, of each client's {scored}.",
        *["A site's line is its own model's score on its own test rows."] * bool(own_rows),
        f"The clients' {what} run from {lowest} to {highest}.",
    ]
