"""Working out the task, and building its method. What the method cannot do is refused before long work."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from fedmm import registry
from fedmm.assembly.dataset import Dataset
from fedmm.assembly.further_metrics import check_library_metrics
from fedmm.assembly.privacy import check_privacy
from fedmm.completion.fill import CompletionSettings
from fedmm.config.schema import Config
from fedmm.data.fields import Fields, require_declared
from fedmm.data.objectives import objective_for
from fedmm.data.rows import MODALITIES, USUAL_INPUTS, Inputs, Modality, Row, are_usual
from fedmm.data.sources.base import Subject, template_sets
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.score_names import usual_metric
from fedmm.method import BaseMethod, Method
from fedmm.options import build
from fedmm.runtimes.simulation.trainer import obstacle_to_vectorising
from fedmm.task import Task
from fedmm.utils.devices import is_out_of_memory
from fedmm.utils.errors import UnsuitableModel, UserError, first_few
from fedmm.utils.hashing import torch_seeded


def define_task(
    config: Config,
    encoders: Encoders,
    class_names: Sequence[str],
    is_multi_label: bool,
    available: Container[str],
    *,
    metric: str | None = None,
    templates: Mapping[str, str] | None = None,
    subject: Subject | None = None,
    kinds: Inputs = USUAL_INPUTS,
    fields: Fields | None = None,
) -> Task:
    """The one place where a Task is made, from what a dataset, a plan or a stored run says of its data.

    `available` names the inputs that the data has. With no `metric`, the objective's usual one is taken.
    """
    kind = registry.find("method", config.method.name)
    objective = objective_for(len(class_names), is_multi_label)
    metric = metric or usual_metric(is_multi_label)
    if metric == "auroc" and objective.name == "single_label":
        raise UserError("data.metric=auroc needs a binary or a multi-label task. Choose another metric.")
    modalities = tuple(each for each in kind.modalities if kind.needs_all_modalities or each in available)
    if not are_usual(kinds):
        _require_records_are_read(config, kinds)
        modalities = tuple(kinds)
    return Task(
        class_names,
        encoders,
        objective,
        modalities,
        metric,
        templates or template_sets(),
        subject,
        personalised=registry.find("scenario", config.scenario.name).personalised,
        row_privacy=config.privacy.is_by_row,
        stand_ins=config.has_stand_ins,
        kinds=kinds,
        fields=fields or {},
        fits_cuts=getattr(config.method, "cuts", None) == "fitted" and not config.privacy.is_on,
        fits_familiarity=getattr(config.method, "unfamiliar", False) and not config.privacy.is_on,
    )


def _require_records_are_read(config: Config, kinds: Inputs) -> None:
    name, listed = config.method.name, first_few(kinds, 12)
    if not registry.find("method", name).reads_records:
        raise UserError(
            f"{name} reads one image and one text, and these rows have the inputs {listed}. "
            "Choose method=gaussian or method=linear, or name one column of each under data.columns."
        )
    if config.encoders.reading != "whole":
        raise UserError(f"The inputs {listed} need encoders.reading=whole.")
    for modality in MODALITIES:
        if getattr(config.completion, modality).name != "placeholder":
            raise UserError(
                f"Generators fill one image or one text, and these rows have the inputs {listed}. "
                f"Leave completion.{modality} out, and what is missing is masked."
            )


def require_pictures_are_read(config: Config, rows: Iterable[Row]) -> None:
    """Several in a cell must not pass for the first of them."""
    method = registry.find("method", config.method.name)
    if "image" in method.modalities and not (method.reads_records and config.encoders.reading == "whole"):
        several = [row.id for row in rows if row.image and len(row.image.each) > 1]
        if several:
            raise UserError(
                f"{config.method.name} reads one image a row here, and {len(several):,} row(s) have several, "
                f"such as {several[0]}. Choose gaussian or linear, with encoders.reading=whole."
            )


def task_for(config: Config, dataset: Dataset, encoders: Encoders) -> Task:
    """A simulation's. Any class weights come from the sum of the clients' label counts."""
    source, splits = dataset.source, dataset.splits
    task = define_task(
        config,
        encoders,
        dataset.data.class_names,
        splits.is_multi_label,
        [each for each in config.modalities if _is_trained_on(each, config, dataset)],
        metric=source.options.metric or source.headline,
        templates=source.templates,
        subject=source.subject,
        kinds=splits.inputs,
        fields=splits.fields,
    )
    require_pictures_are_read(config, (row for *_, row in dataset.data.located_rows()))
    if config.privacy.is_on:
        require_declared(splits.fields, getattr(config.data, "field_values", None))
    if "text" in task.modalities and not splits.has_text:
        raise UserError(
            f"{config.method.name} reads texts, and the dataset {config.data.name} has none. Choose a method "
            "that needs none, such as gaussian, promptfl or fedvit; or set a table's data.columns.text."
        )
    check_library_metrics(config, task)
    if not config.optim.class_weights:
        return task
    return replace(task, objective=task.objective.balanced(dataset.data.train, encoders.processes.device))


def _is_trained_on(modality: Modality, config: Config, dataset: Dataset) -> bool:
    if modality == "text" and not dataset.splits.has_text:
        return False
    is_generated = getattr(config.completion, modality) != getattr(CompletionSettings(), modality)
    if is_generated or config.privacy.is_on:  # a private model must not tell whether any row has it
        return True
    return any(row.is_observed(modality) for row in dataset.data.train)


def build_method(config: Config, task: Task) -> BaseMethod:
    """The method as it stands before the first round."""
    kind, name = registry.find("method", config.method.name), config.method.name
    if task.objective.is_multi_label and not (kind.takes_multi_label and kind.takes_any_objective()):
        own = "Its loss must use batch.loss or batch.errors, and it must set follows_objective = True."
        remedy = own if kind.takes_multi_label else "Choose a multimodal method, such as gaussian."
        raise UserError(f"{name} takes one label a row, and these rows have several. {remedy}")
    if config.optim.class_weights and not kind.takes_any_objective():
        raise UserError(f"{name} has a loss of its own, which ignores optim.class_weights. Leave that out.")
    try:
        with torch_seeded(config.seed, "model"):
            return kind.for_task(task)(config.method, task)
    except UnsuitableModel as error:
        raise UserError(f"{name}: {error}") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"{name} does not fit in memory. Lower its sizes under method.") from error


def method_to_train(config: Config, task: Task) -> BaseMethod:
    """`build_method`, refused if it cannot be trained as the settings ask."""
    taught = build("scenario", config.scenario).taught(len(task.class_names))
    is_partly_taught = len(taught) < len(task.class_names)
    if config.optim.class_weights and is_partly_taught:
        raise UserError(f"optim.class_weights does not suit {config.scenario.name}. Leave it out.")
    method = build_method(config, task)
    check_privacy(config, method)
    if is_partly_taught:
        method.use_classes([task.class_names[label] for label in taught])
    if not method.trained():
        return method
    has_prompts = isinstance(method, Method) and method.prompt_tokens(dict(method.trained()))
    if config.federation.directions and not has_prompts:
        raise UserError(f"federation.directions compares CLIP prompts, and {config.method.name} has none.")
    penalty = build("aggregator", config.aggregator).client_penalty
    obstacle = obstacle_to_vectorising(method, penalty, config.optim, config.precision)
    if obstacle and (config.speed.together or 1) > 1:
        raise UserError(f"Clients cannot be vectorised: {obstacle}. Leave speed.together out.")
    return method
