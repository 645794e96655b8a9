"""The sentences and tables that tell a run's scores, in the terminal and on its page."""

from math import inf
from pathlib import PurePath
from typing import Any

from fedmm.data.rows import MODALITIES, OTHER, are_usual
from fedmm.evaluation.metrics import METRICS
from fedmm.evaluation.scenarios import CASES, inputs_scored_in, titles_of_cases
from fedmm.evaluation.score_names import built_in_for, library_scores_in, sign_of, title_of, usual_metric
from fedmm.reporting.wording import MOST_NAMED, Table, describe_cuts, percent, score
from fedmm.runs.results import Evaluation, Results, Scores
from fedmm.utils.errors import first_few

SHOWN = {  # besides the headline
    "single_label": ("accuracy", "macro_f1", "calibration_error"),
    "binary": ("accuracy", "macro_f1", "auroc", "calibration_error"),
    "multi_label": ("macro_f1", "micro_f1", "auroc", "calibration_error"),
}
MOST_SITE_LINES = 30
MOST_LIBRARY_COLUMNS = 6
MISCALIBRATED = 0.1
UNSCORED = "No rows were scored here. A site can score the model on its own table with fedmm evaluate."
VERDICTS = {
    "gained": "This site gained by joining: the shared model beats its own.",
    "lost": "This site lost by joining: its own model beats the shared one.",
    "unclear": "There are too few test rows to tell whether this site gained or lost by joining.",
}


def title(results: Scores) -> str:
    unused = {"calibration"} if results.objective == "multi_label" else {"cuts"}
    options = [(name, value) for name, value in results.method_options.items() if name not in unused]
    variant = ", ".join(f"{name}: {value}" for name, value in options if isinstance(value, str))
    data, aggregator = results.config["data"], results.config["aggregator"]["name"]
    name = PurePath(data["root"]).name if data["name"] == "table" and data["root"] else data["name"]
    if federation := results.federation:
        name = f"the site {federation.site}" if federation.site else f"{len(federation.sites):,} site(s)"
    rule = "" if aggregator == "fedavg" else f", {aggregator}"
    if results.synthetic_data:
        name += " (synthetic)"
    return f"{results.method}{f' ({variant})' if variant else ''} on {name}{rule}"


def span(interval: list[float] | None) -> str:
    return f"{100 * interval[0]:.1f} to {percent(interval[1])}" if interval else "n/a"


def headline_name(results: Scores) -> str:
    return results.scenario.headline_title or title_of(results.headline)


def headline_figure(results: Scores) -> str:
    return score(results.metrics[results.headline], results.headline)


def headline_context(results: Scores) -> str:
    """What the headline figure rests on, and what it must beat."""
    interval = f"; 95% interval {span(results.interval)}" if results.interval else ""
    constant = (results.answers or {}).get(f"constant_{results.headline}")
    rival = "" if constant is None else f" The best constant answer scores {percent(constant)}."
    if results.metric not in METRICS:  # this goes by its name, so the user must be able to check it
        rival = f" {'Higher' if sign_of(results.metric) > 0 else 'Lower'} is taken to be better."
    return f"On {results.metrics['rows']:,} test rows{interval}.{rival}"


def shown_cases(metrics: dict[str, Any]) -> dict[str, str]:
    """A case that is just all the rows again is not shown twice."""
    inputs = inputs_scored_in(metrics)
    if not are_usual(inputs):
        titles = titles_of_cases(inputs).items()
        is_all = metrics["complete_rows"] == metrics["rows"]
        return {
            p: case for p, case in titles if metrics.get(f"{p}rows") and not (p == "complete_" and is_all)
        }
    copies = [
        *("complete_", "no_text_", "no_image_"),
        *(f"{one}_only_" for one in MODALITIES if not metrics.get(f"{OTHER[one]}_only_rows")),
    ]
    figures = ("rows", "accuracy")
    repeated = [p for p in copies if all(metrics.get(p + name) == metrics[name] for name in figures)]
    return {p: case for p, case in CASES.items() if p not in repeated and metrics.get(f"{p}rows")}


def pattern_of(results: Scores, prefix: str) -> dict[str, Any]:
    """Empty if the run did not store it."""
    return (results.by_pattern or {}).get(prefix.rstrip("_") or "all", {})


def figures_of(results: Scores, prefix: str) -> dict[str, Any]:
    names = (*METRICS, *library_scores_in(results.metrics), "rows")
    figures = {name: results.metrics.get(prefix + name) for name in names}
    return figures | {"interval": pattern_of(results, prefix).get("interval")}


def score_table(results: Scores, with_sites: bool = True) -> Table:
    groups = [(case, figures_of(results, prefix)) for prefix, case in shown_cases(results.metrics).items()]
    groups += [(f"Domain {domain}", own) for domain, own in (results.by_domain or {}).items()]
    sites = results.by_site or {}
    if with_sites and len(sites) <= MOST_SITE_LINES:
        groups += [(f"Site {site}", own) for site, own in sites.items()]
    return _table(results, f"Test, round {results.rounds}", groups)


def site_table(results: Scores) -> Table:
    """Of the sites, or else of the clients' own models; the worst first."""
    clients = {str(own["client"]): own for own in results.by_client or ()}
    groups, metric = results.by_site or clients, results.metric
    sign = sign_of(metric)
    ordered = sorted(
        groups.items(), key=lambda pair: inf if pair[1][metric] is None else sign * pair[1][metric]
    )
    return _table(results, "Site" if results.by_site else "Client", ordered) if groups else []


def _table(results: Scores, corner: str, groups: list[tuple[str, dict[str, Any]]]) -> Table:
    further = library_scores_in(results.metrics)[:MOST_LIBRARY_COLUMNS]
    first, *rest = dict.fromkeys((results.metric, *SHOWN[results.objective], *further))
    table = [[corner, "Rows", title_of(first), "95% interval", *map(title_of, rest)]]
    for name, own in groups:
        others = (score(own.get(key), key) for key in rest)
        table.append(
            [name, f"{own['rows']:,}", score(own.get(first), first), span(own.get("interval")), *others]
        )
    if not any(own.get("interval") for _, own in groups):
        return [line[:3] + line[4:] for line in table]
    return table


def lacking_table(results: Scores) -> Table:
    """The classes that lack a modality, scored apart from the others on that modality alone."""
    if not isinstance(results, Results) or not results.lacking:
        return []
    name = METRICS[usual_metric(results.objective == "multi_label")]
    table = [
        ["Scored from", "Classes with none", "Test rows", f"Their {name.lower()}", "The others'", "Won back"]
    ]
    for modality, own in results.lacking.items():
        won = "n/a"
        if own.score is not None and (own.filled or modality in results.stand_ins):
            won = f"{100 * own.score * own.share:.1f} points"
        figures = [
            f"{len(own.classes):,}",
            f"{own.rows:,}",
            percent(own.score),
            percent(own.others_score),
            won,
        ]
        table.append([f"{modality.capitalize()} only", *figures])
    return table


def lacking_notes(results: Scores) -> list[str]:
    if not isinstance(results, Results) or not results.lacking:
        return []
    notes = []
    for modality, own in results.lacking.items():
        generator = results.config["completion"][modality]["name"]
        helpers = [f"{generator} filled {own.filled:,} of their rows"] if own.filled else []
        if modality in results.stand_ins:
            helpers.append("a paired model stood in for them")
        help_given = f" {' and '.join(helpers).capitalize()}." if helpers else ""
        notes.append(f"No training {modality}: {first_few(own.classes, MOST_NAMED)}.{help_given}")
    return notes


def gain_table(results: Scores) -> Table:
    """The shared model beside the site's own."""
    if not isinstance(results, Evaluation) or not results.gain:
        return []
    gain = results.gain
    interval = " to ".join(f"{100 * end:+.1f}" for end in gain.interval or ()) or "n/a"
    figures = [percent(gain.shared), percent(gain.own), f"{100 * gain.difference:+.1f}", interval]
    return [
        ["Same test rows", "Shared model", "Own model", "Gain (points)", "Paired 95% interval"],
        [METRICS[built_in_for(results.headline, results.objective == "multi_label")], *figures],
    ]


def gain_notes(results: Scores) -> list[str]:
    """The verdict comes first."""
    if not isinstance(results, Evaluation) or not results.gain:
        return []
    return [
        VERDICTS[results.gain.verdict],
        f"Its own model is {results.method}, fitted on this table's {results.gain.trained_on:,} training "
        "row(s) alone, without noise.",
    ]


def warnings_of(results: Scores) -> list[str]:
    leaks = [note for note in results.data_notes if note.startswith("Warning")]
    return [*leaks, *(f"Warning: {warning}" for warning in results.warnings)]


def score_notes(results: Scores) -> list[str]:
    findings = [note for note in results.data_notes if not note.startswith("Warning")]
    return [
        *_describe_evaluation(results),
        *_describe_unfamiliar(results),
        *_describe_sites(results),
        *describe_privacy(results),
        *_describe_clients(results),
        *_describe_calibration(results),
        *findings,
    ]


def _describe_evaluation(results: Scores) -> list[str]:
    if not isinstance(results, Evaluation):
        return []
    evaluation = results.evaluation
    changes = f", with {' '.join(evaluation.overrides)}" if evaluation.overrides else ""
    return [f"This is the run {evaluation.run}, scored on {evaluation.table or 'its test rows'}{changes}."]


def _describe_unfamiliar(results: Scores) -> list[str]:
    if not isinstance(results, Evaluation) or not results.unfamiliar:
        return []
    found, metric = results.unfamiliar, results.metric
    inputs = ", ".join(f"{name} {percent(share)}" for name, share in found.by_input.items())
    lines = [
        f"{percent(found.share)} of the {found.rows:,} rows are flagged as unfamiliar (by input: {inputs})."
    ]
    if found.rest["rows"]:
        rest = score(found.rest.get(metric), metric)
        lines.append(f"{title_of(metric)} on the {found.rest['rows']:,} scored rows that are not: {rest}.")
    if found.unknown_class_rows:
        lines.append(
            f"Of the {found.unknown_class_rows:,} rows of classes that the model lacks, "
            f"{percent(found.unknown_class_share)} are flagged. The others are wrong, with no warning."
        )
    return lines


def _describe_sites(results: Scores) -> list[str]:
    federation = results.federation
    if not federation:
        return []
    lines = [f"The sites: {first_few(federation.sites, 20)}."]
    if federation.site:
        lines.append("These scores are of this site's own test rows.")
    return lines + [
        f"{site} missed {count:,} round(s), wholly or in part." for site, count in federation.absent.items()
    ]


def describe_privacy(results: Scores) -> list[str]:
    spent = results.privacy
    if not spent:
        return []
    who = "each client adds its own noise"
    if spent.noise == "server":
        who = "the server is trusted to add the noise"
    elif results.federation and results.federation.is_masked:
        who = "the sites share the noise under masks, which allows for one that colludes"
    return [
        f"The shared model is ({spent.epsilon:.3g}, {spent.delta:g})-differentially private for each "
        f"{spent.unit}; {who}. What a folder tells of its own rows, such as scores, is not covered."
    ]


def _describe_calibration(results: Scores) -> list[str]:
    if fitted := results.calibration:
        rows = max(own.rows for own in fitted.values())
        filled = [
            each
            for each, counts in (results.filled_test or {}).items()
            if counts and f"filled_{each}" not in fitted
        ]
        but = (
            f" None had a filled {' or '.join(filled)}, so such rows are scaled as complete ones."
            if filled
            else ""
        )
        return [f"Probabilities are calibrated by pattern of gaps, on up to {rows:,} validation rows.{but}"]
    bins = pattern_of(results, "").get("reliability", ())
    sure, right = (sum(each[key] * each["share"] for each in bins) for key in ("confidence", "accuracy"))
    if abs(sure - right) < MISCALIBRATED or results.objective == "multi_label" or results.privacy:
        return []
    remedy = (
        "data.val_fraction=0.1" if results.config.get("calibrate") else "calibrate=true and validation rows"
    )
    return [
        f"On average the model is {sure:.0%} sure and {right:.0%} right. To calibrate, train with {remedy}."
    ]


def training_notes(results: Scores) -> list[str]:
    if not isinstance(results, Results) or (results.federation and results.federation.site):
        return []
    picks = {
        "Test score of the round selected on validation": results.validation_selected,
        "Best on test (optimistic)": results.best_on_test,
    }
    headline, rows = results.headline, results.rows
    unit = "" if headline == "accuracy" else f" {METRICS.get(headline, headline.replace('_', ' '))}"
    notes = [
        f"{name}: {score(pick.metrics[headline], headline)}{unit}, in round {pick.round}."
        for name, pick in picks.items()
        if pick and results.rounds > 1
    ]
    notes.append(
        f"{results.trained_values:,} values trained and {results.communicated_values:,} communicated; "
        f"the rounds took {results.seconds:,.0f} s."
    )
    if rows.trained_on != rows.train:
        notes.append(
            f"It trained on {rows.trained_on:,} of {rows.train:,} rows; the others were dropped, "
            "or lack all that the method reads."
        )
    if results.cut_texts:
        notes.append(describe_cuts(results.cut_texts))
    if results.diverged_updates:
        notes.append(f"{results.diverged_updates:,} update(s) were not finite, and were left out.")
    return notes


def _describe_clients(results: Scores) -> list[str]:
    if not results.by_client:
        return []
    scored = {
        None: "own model on all test rows",
        "local": "model after its local training, on test rows in its own label proportions",
        "adapted": "version of the last model, on test rows in its own label proportions",
    }[results.personal_model]
    metric = results.metric
    scores = [client[metric] for client in results.by_client if client[metric] is not None]
    lowest, highest = (score(pick(scores, default=None), metric) for pick in (min, max))
    what = "accuracies" if metric == "accuracy" else f"scores in {title_of(metric)}"
    if results.sites:
        scored = scored.replace("test rows in its own label proportions", "its own site's test rows")
    lines = [f"Scores are the mean, weighted by size, of each client's {scored}."]
    if results.sites and not results.personal_model:
        lines.append("A site's line is its own model's score on its own test rows.")
    return [*lines, f"The clients' {what} run from {lowest} to {highest}."]
