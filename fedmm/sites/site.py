"""A site: its own table, read by the plan, behind the same `Client` that a simulation has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedmm import registry
from fedmm.assembly.imputation import Completed, Imputation
from fedmm.assembly.parties import aggregator_for, client_setup, evaluation_context, inference_for, rows_read
from fedmm.assembly.privacy import stages_for
from fedmm.data.federated import FederatedData
from fedmm.data.gaps import count_gaps
from fedmm.data.images.checking import remembered_in
from fedmm.data.objectives import stratified
from fedmm.data.rows import Row, pictures_of
from fedmm.data.sources.declared_table import DeclaredTable, drawn_singly
from fedmm.evaluation.scenarios import HeldOut
from fedmm.federation.client import Client
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.method import BaseMethod
from fedmm.reporting import terminal
from fedmm.sites.plan import Plan
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

FEW_ROWS = 5


def own_table(plan: Plan, path: Path, renamed: Sequence[str]) -> DeclaredTable:
    """`renamed` are the roles whose columns the site has named, which must therefore be there."""
    options = plan.data.model_copy(update={"root": path.resolve()})
    return DeclaredTable(options, [*renamed, "group"] if options.columns.group else renamed)


def read_rows(plan: Plan, task: Task, source: DeclaredTable, name: str) -> FederatedData:
    """By the table's own split, or else by the plan's fractions."""
    config, options, table = plan.config, plan.data, Path(source.options.root or "")
    with remembered_in(config.cache_dir, digest(str(table))):
        splits = source.rows_by_split(
            task.class_names, task.objective.is_multi_label, "text" in task.modalities
        )
    train, validation, test = (splits.get(each, []) for each in ("train", "validation", "test"))
    if not test:
        train, test = drawn_singly(train, options.test_fraction, config.seed, "test")
    if not validation:
        train, validation = drawn_singly(train, options.val_fraction, config.seed, "validation")
    if not train:
        raise UserError(f"{table} has no training row. Mark some as train.")
    train, validation, test = (
        [replace(row, site=name) for row in stratified(rows, train)] for rows in (train, validation, test)
    )
    train = _named_by_content(train) if config.privacy.is_by_row else train
    complete, no_image, no_text = count_gaps(train).values()
    say(
        f"{table.name}: {len(train):,} training rows ({complete:,} complete, {no_image:,} with no image, "
        f"{no_text:,} with no text), {len(validation):,} validation and {len(test):,} test rows."
    )
    return FederatedData(plan.class_names, [train], validation, test, [name])


def _named_by_content(rows: Sequence[Row]) -> list[Row]:
    """A row's name picks its caption and seeds its fill, so it must not depend on the rows before it."""
    named, copies = [], Counter[str]()
    for row in rows:
        content = replace(row, id="", site=None, label=min(row.all_labels, default=0)).fingerprint
        copies[content] += 1
        named.append(replace(row, id=f"{content}#{copies[content]}"))
    return named


def guard_small_classes(plan: Plan, task: Task, data: FederatedData) -> None:
    """The sum of one row's features is that row's features."""
    privacy, method = plan.config.privacy, registry.find("method", plan.config.method.name)
    if not (method.sent_sums.by_class or method.for_task(task).sent_sums.by_class) or privacy.is_local:
        return
    counts = Counter(
        (label, each)
        for row in data.train
        for each in task.modalities
        if row.is_observed(each)
        for label in row.all_labels
    )
    least = privacy.min_rows or FEW_ROWS
    few = [
        f"{data.class_names[label]} ({count} {each}(s))"
        for (label, each), count in sorted(counts.items())
        if count < least
    ]
    cause = f"A sum of fewer than {least} rows may give one away: {first_few(few, 6)}."
    if few and privacy.min_rows:
        raise UserError(f"Nothing was sent. {cause} Take those rows out, or lower privacy.min_rows.")
    if few:
        say(f"Warning: {cause} Set privacy.min_rows={least} to stop at this, or agree to add your own noise.")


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
        setup = client_setup(config, task, inference, aggregator_for(config), stages_for(guarantee), "others")
        scenario, context = setup.evaluator.scenario, evaluation_context(config, completion)
        held_out: HeldOut = (
            scenario.held_out(context)[0] if scenario.personalised and data.test else context.all_rows()
        )
        return cls(Client(number, completion.after.train, held_out, setup), completed)
