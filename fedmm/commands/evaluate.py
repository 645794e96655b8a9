"""`fedmm evaluate`: a finished run scored again, on its own test rows or on a table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedmm.assembly.dataset import Dataset, load_data
from fedmm.assembly.further_metrics import check_library_metrics, library_metrics_for
from fedmm.assembly.parties import aggregator_for, client_setup, explainer_for
from fedmm.assembly.saved_run import SavedRun
from fedmm.assembly.simulating import held_out_rows, simulation_of
from fedmm.assembly.summary import versions
from fedmm.assembly.tasks import require_pictures_are_read
from fedmm.commands.by_owner import Owned, count_unfamiliar, scorer_of
from fedmm.commands.gain import gain_by_joining
from fedmm.commands.held_out import rows_to_score
from fedmm.completion.outcomes import Completion
from fedmm.config.files import validate
from fedmm.config.schema import Config
from fedmm.config.trust import Trust, no_code
from fedmm.data.federated import FederatedData, fingerprints
from fedmm.data.fields import with_known_values
from fedmm.data.gaps import count_fills, count_gaps, open_test_gaps
from fedmm.data.leaks import Note
from fedmm.data.rows import Row, pictures_of
from fedmm.data.sources.declared_table import DeclaredTable
from fedmm.evaluation.scenarios import Global, Scenario, scored_rows
from fedmm.evaluation.score_names import built_in_for
from fedmm.evaluation.scoring import Ask, Scoring
from fedmm.federation.server import round_context
from fedmm.method import RoundContext
from fedmm.reporting import terminal
from fedmm.reporting.examples import render_examples
from fedmm.reporting.page import render_scores
from fedmm.runs.folder import EXAMPLES, PARTS, write_examples
from fedmm.runs.outputs import Output
from fedmm.runs.results import Evaluated, Evaluation, RowCounts, scores_in
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.storage import read_json, write_json, write_text

GAPS = ("test_ratio", "test_image_share", "image_share")
CHANGEABLE = (
    *(f"missing.{key}" for key in GAPS),
    "data.root",
    "data.metric",
    "data.label_separator",
    "metrics",
)
INHERITED = {
    "method",
    "method_options",
    "classes",
    "objective",
    "sites",
    "rounds",
    "calibration",
    "privacy",
    "federation",
}


def evaluate(
    folder: Path,
    table: Path | None,
    out: Path,
    overrides: Sequence[str] = (),
    client: str | None = None,
    trust: Trust = no_code,
) -> Evaluation:
    run = SavedRun(folder, overrides, CHANGEABLE, trust=trust)
    job = Evaluated(
        run=str(folder.resolve()), table=str(table.resolve()) if table else None, overrides=list(overrides)
    )
    output = _output_for(job, out, folder)
    output.require_free()
    if client is not None and not table:
        raise UserError(
            "--client is for a TABLE. The run's own test rows are scored as they were in training."
        )
    scored = _OnTable(run, table, client) if table else _OnOwnRows(run)
    config, before = scored.config, scored.data
    scoring = _scoring(run, config, scored.scenario)
    for note in scored.notes:
        if note.rows:
            say(note.with_rows)

    completed = run.imputation.complete(replace(before, clients=[], validation=[]), scored.own_pictures)
    terminal.show_completion(completed)
    completion = replace(completed.completion, before=replace(before, validation=[]))
    run.inference.feed.prepare(fixed=scored_rows(completion.after, run.task.modalities))
    rounds = run.results.rounds
    ask = scored.scorer(completion, round_context(rounds, rounds, config.optim, config.seed))
    record, mistakes = scoring.in_detail(ask, run.results.scales, adapts=False)
    gain, skipped = None, list[str]()
    if isinstance(scored, _OnTable) and run.results.federation and before.test:
        metric = built_in_for(scoring.headline, run.task.objective.is_multi_label)
        gain, skipped = gain_by_joining(
            run, ask, metric, completion.after.test, scored.remaining, scored.own_pictures
        )
    # Where clients have their own models, a mistake does not say whose it was.
    explainer = (
        None if run.is_personal else explainer_for(config, run.task, run.load(None), run.results.scales)
    )
    is_main = run.processes.is_main
    examples = (
        render_examples(config, completion, mistakes, scored.notes, None, explainer) if is_main else None
    )
    unfamiliar = None
    if scored.owners is not None:
        owned = [*zip(completion.after.test, scored.owners, strict=True)]
        unfamiliar = count_unfamiliar(run, scoring, owned, scored.of_unknown_classes)

    results = Evaluation(
        evaluation=job,
        **run.results.model_dump(include=INHERITED),
        **scores_in(record),
        headline=scoring.headline,
        personal_model=None if table else run.results.personal_model,
        synthetic_data=run.results.synthetic_data and not table,
        data_notes=[note.text for note in scored.notes] + skipped,
        warnings=record["metric_warnings"],
        gain=gain,
        unfamiliar=unfamiliar,
        rows=RowCounts(test=len(before.test)),
        missing_test=count_gaps(before.test),
        filled_test=count_fills(completion.after.test),
        completion=completed.completion.summary() if completed.completion.outcomes else None,
        models=run.encoders.models() | completed.models,
        versions=versions(),
        config=config.as_json() | {"aggregator": run.settings.whole["aggregator"]},
    )
    if is_main:
        with output.claimed():
            write_json(out / "results.json", results.as_json())
            write_examples(out, examples)
            write_text(out / "report.html", render_scores(results, has_examples=examples is not None))
    terminal.show_results(results, out)
    return results


def _scoring(run: SavedRun, config: Config, scenario: Scenario) -> Scoring:
    """The run keeps its headline, unless another is asked for or no metric gives it any more."""
    library, kept = library_metrics_for(config, run.task), run.task.metric
    if kept not in library.names:
        kept = built_in_for(kept, run.task.objective.is_multi_label)
    task = run.task_scored_by(getattr(config.data, "metric", None) or kept)
    check_library_metrics(config, task)
    return Scoring(scenario, task, library=library)


def _output_for(job: Evaluated, out: Path, folder: Path) -> Output:
    """The same run may be scored again, on any rows."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"--out is in the run's own folder, which is left as it is. Try {folder}-evaluated.")

    def objection() -> str | None:
        try:
            earlier = read_json(out / "results.json", "evaluation.run")["evaluation"]["run"]
        except (OSError, UserError):
            return f"has a {output.in_the_way()[0]} that fedmm evaluate did not write"
        return None if earlier == job.run else f"holds the scores of {earlier}"

    output = Output(out, "--out", objection, ("results.json", "report.html", EXAMPLES, "config.yaml"))
    return output


def _with_test_gaps(config: Config, run: SavedRun) -> Config:
    """Only the test rows get gaps here, so a new `image_share` is theirs."""
    typed = run.settings.changes.get("missing", {})
    if "image_share" not in typed or "test_image_share" in typed:
        return config
    trained = run.results.config["missing"]["image_share"]
    shares = {"image_share": trained, "test_image_share": config.missing.image_share}
    return config.model_copy(update={"missing": config.missing.model_copy(update=shares)})


def _own_data(run: SavedRun) -> tuple[Config, Dataset]:
    config = _with_test_gaps(run.settings.config(run.settings.whole["data"]), run)
    root = Path(getattr(config.data, "root", None) or "")
    if run.results.federation:
        raise UserError("The run's rows are at its sites. Give a TABLE to score.")
    if root.is_absolute() and not root.exists():
        raise UserError(f"The run's data is no longer at {root}. Set data.root, or give a TABLE to score.")
    return config, load_data(config)


class _OnOwnRows:
    """As its last round scored them."""

    def __init__(self, run: SavedRun) -> None:
        self.run, (self.config, self.dataset) = run, _own_data(run)
        self.data, self.scenario = self.dataset.data, self.dataset.scenario
        self.own_pictures = self.dataset.splits.pictures
        self.notes = [Note(text) for text in run.results.data_notes]
        self.owners: list[int | None] | None = None if run.is_personal else [None] * len(self.data.test)
        self.of_unknown_classes: Owned = ()
        now, then = fingerprints(self.dataset.splits, self.data), run.results.fingerprints
        if changed := [part for part in ("split", "partition") if now[part] != then[part]]:
            raise UserError(
                f"The run's data has changed since it trained: {PARTS[changed[0]]}. Its test rows may now "
                "include rows that it trained on. Restore the data, or give the rows to score as a TABLE."
            )

    def scorer(self, completion: Completion, context: RoundContext) -> Ask:
        run, config = self.run, self.config
        if self.dataset.taught_names != self.data.class_names:
            run.inference.method.use_classes(self.dataset.taught_names)
        setup = client_setup(config, run.task, run.inference, aggregator_for(config))
        setup = replace(setup, untrained=run.untrained)
        simulation = simulation_of(
            config, self.data, *held_out_rows(config, completion), setup, run.processes
        )
        return partial(simulation.evaluate, simulation.restore(run.state).model_of(None), context)


def _about_unknown_labels(labels: Sequence[str], rows: int, run: SavedRun) -> Note:
    named = first_few([f"'{label}'" for label in labels], 10)
    classes = first_few(run.results.classes, 10)
    outcome = f"Their {rows:,} row(s) can only be answered wrongly, and are left out of the scores."
    return Note(
        f"Warning: the model does not know the labels {named}; its classes are {classes}. "
        + ("They are not scored." if run.task.objective.is_multi_label or not rows else outcome)
    )


class _OnTable:
    """Each row by the model that `fedmm predict` would use, among all the run's classes."""

    def __init__(self, run: SavedRun, table: Path, client: str | None) -> None:
        settings, names = run.settings, run.results.classes
        data = settings.whole["data"]
        renamed = data["class_names"] if isinstance(data.get("class_names"), dict) else {}
        kept = {key: data[key] for key in ("metric", "exact_names", "legacy", "rules") if key in data}
        options = kept | settings.reading.model_dump() | {"name": "table", "root": str(table)}
        options["class_names"] = {name: name for name in names} | renamed
        options["label_separator"] = settings.separator if run.task.objective.is_multi_label else None
        # The run's own simulated gaps do not befall a user's table unasked.
        config, typed = _with_test_gaps(settings.config(options), run), settings.changes.get("missing", {})
        missing = config.missing.model_dump(include={*GAPS}) | (
            {} if "test_ratio" in typed else {"test_ratio": 0}
        )
        self.config = validate(config.as_json() | {"missing": missing, "scenario": "global"})
        is_grouped = bool(run.results.federation and settings.reading.columns.group)  # as it was split
        needed = [*settings.renamed_columns, "group"] if is_grouped else settings.renamed_columns
        source = DeclaredTable(self.config.data, needed, run.task.kinds)
        source.former_root, source.finds_groups = settings.former_root, not run.results.federation
        source.takes_unknown_labels = True
        splits = source.rows_by_split(names, run.task.objective.is_multi_label, "text" in run.task.modalities)
        splits = {split: with_known_values(own, run.task.fields) for split, own in splits.items()}
        require_pictures_are_read(self.config, (row for own in splits.values() for row in own))
        self.own_pictures = pictures_of(row for own in splits.values() for row in own)
        aside = source.unknown_rows
        is_marked = "test" in splits or "test" in aside
        unknown = aside.get("test", []) if is_marked else [row for own in aside.values() for row in own]
        rows, self.remaining, self.notes = list[Row](), splits, list[Note]()
        if not unknown or splits.get("test") or (splits and not is_marked):  # or none is of a known class
            rows, self.remaining, self.notes = rows_to_score(splits, source.has_splits(), run)
        if source.unknown_labels:
            self.notes.append(_about_unknown_labels(source.unknown_labels, len(unknown), run))
        if self.config.missing.test_ratio and not any(
            row.image and row.texts and not row.is_record for row in rows
        ):
            raise UserError(f"No row of {table} has a modality to spare. Leave missing.test_ratio out.")
        rows = open_test_gaps(rows, self.config.missing, self.config.seed)
        self.run, self.data, self.scenario = (
            run,
            FederatedData(names, [], [], rows),
            Global(self.config.scenario),
        )
        self.owners = self._owners(rows, client)
        unknown = with_known_values(unknown, run.task.fields)
        self.of_unknown_classes = [*zip(unknown, self._owners(unknown, client), strict=True)]
        every = [*rows, *unknown]
        if unread := [
            each for each in run.task.modalities if not any(row.is_observed(each) for row in every)
        ]:
            self.notes.append(Note(f"No row has its own {unread[0]} (data.columns)."))
        held = {label for row in rows for label in row.all_labels}
        absent = [name for label, name in enumerate(names) if label not in held]
        if absent and run.task.objective.is_multi_label:
            self.notes.append(
                Note(f"Warning: no row has {first_few(absent)}, and each counts as 0 in macro-F1.")
            )

    def _owners(self, rows: Sequence[Row], client: str | None) -> list[int | None]:
        if client is not None or not self.run.is_personal:
            return [self.run.client_named(client or None)] * len(rows)
        owners = {}
        for site in dict.fromkeys(row.site for row in rows):
            try:
                owners[site] = self.run.client_named(site)
            except UserError as error:
                raise UserError(
                    f"{error} See {first_few(row.id for row in rows if row.site == site)}."
                ) from None
        return [owners[row.site] for row in rows]

    def scorer(self, completion: Completion, context: RoundContext) -> Ask:
        return scorer_of(self.run, [*zip(completion.after.test, self.owners, strict=True)])
