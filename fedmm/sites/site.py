"""A site: its own table, read by the plan, behind the same `Client` that a simulation has."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedmm import registry
from fedmm.assembly.imputation import Completed, Imputation
from fedmm.assembly.parties import aggregator_for, client_setup, evaluation_context, inference_for, rows_read
from fedmm.assembly.privacy import stages_for
from fedmm.assembly.tasks import require_pictures_are_read
from fedmm.data.federated import FederatedData
from fedmm.data.fields import with_known_values
from fedmm.data.images.checking import look_of, remembered_in
from fedmm.data.leaks import overlaps
from fedmm.data.objectives import stratified
from fedmm.data.rows import Picture, Row, pictures_of
from fedmm.data.sources.declared_table import DeclaredTable, SiteTable, content_of, drawn_singly
from fedmm.data.units import copies_of, with_copies_marked
from fedmm.evaluation.scenarios import HeldOut
from fedmm.federation.client import Client
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.method import BaseMethod, RoundContext, Tensors
from fedmm.reporting import terminal
from fedmm.reporting.wording import gaps_in
from fedmm.sites.plan import Plan
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

FEW_ROWS = 5


def own_table(plan: Plan, path: Path, renamed: Sequence[str]) -> DeclaredTable:
    """`renamed` are the roles whose columns the site has named, which must therefore be there."""
    options = plan.data.model_copy(update={"root": path.resolve()})
    return SiteTable(options, [*renamed, "group"] if options.columns.group else renamed, plan.inputs)


def read_rows(
    plan: Plan, task: Task, source: DeclaredTable, name: str, is_by_files: bool = False
) -> FederatedData:
    """By the table's own split, or else by the plan's fractions."""
    config, options, table = plan.config, plan.data, Path(source.options.root or "")
    with remembered_in(config.cache_dir, digest(str(table))):
        splits = source.rows_by_split(
            task.class_names, task.objective.is_multi_label, "text" in task.modalities
        )
    require_pictures_are_read(config, (row for own in splits.values() for row in own))
    train, validation, test = (
        with_known_values(splits.get(each, []), task.fields) for each in ("train", "validation", "test")
    )
    for note in overlaps(train, {"test": test, "validation": validation}) if test or validation else ():
        say(note.with_rows)
    knows_copies = options.rules > 1
    if not test:
        share = options.test_fraction if is_by_files and source.has_splits() else plan.test_fraction
        train, test = drawn_singly(train, share, config.seed, "test")
        test = _without_copies(test, train, "test") if knows_copies else test
    if not validation and not is_by_files and not config.privacy.is_on:  # or nothing would be done with them
        train, validation = drawn_singly(train, options.val_fraction, config.seed, "validation")
        validation = _without_copies(validation, train, "validation") if knows_copies else validation
    if validation and (is_by_files or config.privacy.is_on):
        say(f"No score on the {len(validation):,} rows marked for validation is sent, so they are not used.")
    if not train:
        raise UserError(f"{table} has no training row. Mark some as train.")
    train, validation, test = (
        [replace(row, site=name) for row in stratified(rows, train)] for rows in (train, validation, test)
    )
    train = _in_units(named_by_content(train)) if config.privacy.is_by_row else train
    train = with_copies_marked(train) if knows_copies and not config.privacy.is_on else train
    say(
        f"{table.name}: {len(train):,} training rows ({gaps_in(train)}), "
        f"{len(validation):,} validation and {len(test):,} test rows."
    )
    return FederatedData(plan.class_names, [train], validation, test, [name])


def _without_copies(held_out: list[Row], train: Sequence[Row], split: str) -> list[Row]:
    """They cannot move to training: under privacy, whether a row trains must not depend on another row."""
    if copies := copies_of(train, held_out):
        say(f"{len(copies):,} {split} row(s) are not scored, as training rows have their picture or text.")
    return [row for row in held_out if row.id not in copies]


def named_by_content(rows: Sequence[Row]) -> list[Row]:
    """A row's name picks its caption and seeds its fill, so it must not depend on the rows before it."""
    named, copies = [], Counter[str]()
    for row in rows:
        content = replace(row, id="", site=None, label=min(row.all_labels, default=0)).fingerprint
        copies[content] += 1
        named.append(replace(row, id=f"{content}#{copies[content]}"))
    return named


def _in_units(rows: Sequence[Row]) -> list[Row]:
    """Pairs with the same image, or with no image and the same text, are protected together as one."""
    grouped = [
        row if row.group or row.is_record else replace(row, group=digest(content_of(row))) for row in rows
    ]
    units = len({row.group or row.id for row in grouped})
    if 2 * units < len({row.group or row.id for row in rows}):
        say(
            f"Warning: {len(rows):,} rows count as {units:,}, since equal images or texts are protected "
            "together. Empty the cells of a placeholder, or have the plan name ids as data.columns.group."
        )
    return grouped


def guard_small_classes(plan: Plan, task: Task, data: FederatedData) -> None:
    """The sum of one row's features is that row's features."""
    privacy, method = plan.config.privacy, registry.find("method", plan.config.method.name)
    is_by_class = method.sent_sums.by_class or method.for_task(task).sent_sums.by_class
    if not (is_by_class or task.fits_familiarity) or privacy.is_local:
        return
    least, few = privacy.min_rows or FEW_ROWS, []
    for modality in task.modalities:
        rows = [row for row in data.train if row.is_observed(modality)]
        everything, by_label = set(), defaultdict(set)
        for row in rows:  # copies of an image, or one patient's rows, hide nothing of each other
            value = row.values[modality]
            unit = row.group or (
                look_of(value)
                if isinstance(value, Picture)
                else value
                if isinstance(value, tuple)
                else row.id
            )
            everything.add(unit)
            for label in row.all_labels:
                by_label[label].add(unit)
        if not is_by_class and 0 < len(everything) < least:
            few.append(f"all classes together ({len(everything)} {modality}(s))")
        for label, own in sorted(by_label.items()) if is_by_class else ():
            if len(own) < least:
                few.append(f"{data.class_names[label]} ({len(own)} {modality}(s))")
            elif task.objective.is_multi_label and 0 < len(everything) - len(own) < least:
                few.append(f"not {data.class_names[label]} ({len(everything) - len(own)} {modality}(s))")
    cause = f"A sum of fewer than {least} rows may give one away: {first_few(few, 6)}."
    if few and privacy.min_rows:
        raise UserError(f"Nothing was sent. {cause} Take those rows out, or lower privacy.min_rows.")
    if few:
        say(f"Warning: {cause} Set privacy.min_rows={least} to stop at this, or leave privacy.exact out.")


@dataclass(frozen=True)
class Site:
    client: Client
    completed: Completed

    @classmethod
    def of(
        cls,
        plan: Plan,
        task: Task,
        data: FederatedData,
        number: int,
        method: BaseMethod,
        guarantee: Guarantee | None,
        is_scored: bool = True,
    ) -> "Site":
        """It fills its gaps, and encodes its rows: the held-out ones only if it `is_scored`."""
        config, own_pictures = plan.config, pictures_of(row for *_, row in data.located_rows())
        if not is_scored:
            data = replace(data, validation=[], test=[])
        completed = Imputation(config, None, task.class_names, task.encoders).complete(data, own_pictures)
        terminal.show_completion(completed)
        completion = completed.completion
        if not completion.after.train and method.trained():
            raise UserError(
                f"No training row here has what {config.method.name} reads, so the site has nothing to send."
            )
        inference = inference_for(config, task, method)
        inference.feed.prepare(*rows_read(config, completion.after, method))
        setup = client_setup(
            config, task, inference, aggregator_for(config), stages_for(guarantee, method), "others"
        )
        scenario, context = setup.evaluator.scenario, evaluation_context(config, completion)
        held_out: HeldOut = (
            scenario.held_out(context)[0] if scenario.personalised and data.test else context.all_rows()
        )
        return cls(Client(number, completion.after.train, held_out, setup), completed)

    def limited_to(self, rows: Sequence[Row]) -> "Site":
        """It trains on only these of its rows, with the values that were imputed for them."""
        ids = {row.id for row in rows}
        return replace(
            self, client=replace(self.client, rows=[row for row in self.client.rows if row.id in ids])
        )

    def sums_of(self, rows: Sequence[Row], broadcast: Tensors, context: RoundContext) -> Tensors:
        """What a closed-form method sends of these rows, with any noise."""
        update = self.limited_to(rows).client.fit(broadcast, context)
        if update.diverged or not all(value.isfinite().all() for value in update.sums.values()):
            raise UserError("The sums are not finite. Check the encoders, and encoders.precision.")
        return update.sums
