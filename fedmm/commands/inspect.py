"""`fedmm inspect`: the data and the work ahead. Weights are read only to estimate what that will cost."""

from collections.abc import Iterator, Mapping

from fedmm.assembly.dataset import Dataset, load_data, warnings_about_inputs
from fedmm.assembly.lacking import warnings_about_lacking
from fedmm.assembly.parties import aggregator_for, inference_for, rows_read
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.completion.fill import Filler, gaps_of
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.pretrained import ShapeOnlyModel
from fedmm.estimating.encoding import items_by_reader
from fedmm.estimating.estimator import estimating
from fedmm.estimating.tables import show_run
from fedmm.federation.aggregators.base import private_names, values_sent
from fedmm.federation.sampling import sample_clients
from fedmm.method import BaseMethod
from fedmm.method.tensors import count_values
from fedmm.reporting import terminal
from fedmm.reporting.page import render_data
from fedmm.reporting.templating import is_ours
from fedmm.runs.folder import RunFolder
from fedmm.runs.outputs import Output
from fedmm.task import Task
from fedmm.utils.console import is_speaker, say
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes, work_alone
from fedmm.utils.storage import write_text

PAGE = "inspection.html"


def inspect(config: Config, estimate: bool = False) -> None:
    if estimate:
        work_alone()  # in a launch, the first process times the work by itself
    dataset = load_data(config)
    terminal.show_data(config, dataset)
    terminal.show_clients(dataset.data)
    notes, work = warnings_about(dataset.splits), work_ahead(config, dataset)
    say("\n".join([*(note.with_rows for note in notes), *work]))

    page, lines = config.output / PAGE, [*(note.text for note in notes), *work]
    html = render_data(config, dataset, Completion(dataset.data, {}, {}), False, inspection=lines)
    with Output(page, "output", lambda: None if is_ours(page) else "is not a page of fedmm's").claimed(
        wait=True
    ):
        write_text(page, html)
    say(f"Plots: {page}")
    if estimate and is_speaker():
        if RunFolder(config, Processes()).results.exists():
            say(f"{config.output} holds a finished run, so the estimate is for one in another output.")
        with estimating() as estimator:
            show_run(estimator.estimate([[config]], lambda _: dataset), estimator)


def work_ahead(config: Config, dataset: Dataset) -> list[str]:
    encoders = Encoders(config.encoders, config.cache_dir, Processes(), ShapeOnlyModel)
    modalities = config.modalities
    gaps, lines = gaps_of(dataset.data), []
    for modality in modalities:
        if count := sum(gap.modality == modality for gap in gaps):
            lines.append(f"{count:,} {modality} gaps go to {getattr(config.completion, modality).name}.")
    try:
        filler = Filler(
            config.completion, modalities, dataset.source.subject, dataset.data.class_names, encoders
        )
        filler.keep_out(dataset.splits.pictures)
        outcomes, unmade = filler.preview(gaps)
        lines.append(f"To generate: {unmade['image']:,} images and {unmade['text']:,} texts.")
        task = task_for(config, dataset, encoders)
        method = method_to_train(config, task)
        completion = Completion(dataset.data, outcomes, {}, modalities)
        lines += _encoding(config, task, method, completion, unmade)
        notes = warnings_about_inputs(dataset, encoders)
        notes += warnings_about_lacking(config, dataset.data, task, method)
        lines += [_traffic(config, dataset, method), *(note.text for note in notes)]
    except UserError as error:
        lines.append(f"The rest cannot be reckoned, and the run would stop here: {error}")
    return lines


def _encoding(
    config: Config, task: Task, method: BaseMethod, completion: Completion, unmade: Mapping[str, int]
) -> Iterator[str]:
    feed = inference_for(config, task, method).feed
    views, items = feed.views, feed.items(*rows_read(config, completion.after, method))
    wanted = items_by_reader(method.inputs, items)
    for encoder, own in wanted.items():
        modality = encoder.modality
        if not isinstance(encoder, FrozenEncoder):
            yield f"The {modality}s go through a model at every step."
            continue
        missing, cached = encoder.missing(own)
        per_fill = 1 if modality == "text" else 0 if views == "live" else views
        count = len(missing) + per_fill * unmade[modality]
        size = count * encoder.mean_bytes(missing or own)
        is_one_of_several = sum(other.modality == modality for other in wanted) > 1
        work = f"To encode with {encoder.source.name}" if is_one_of_several else "To encode"
        yield f"{work}: about {count:,} {modality}s, {size / 1e6:,.1f} MB on disk; {cached:,} are cached."
        if modality == "image" and views == "live":
            yield "Training images are also encoded afresh at every step."


def _traffic(config: Config, dataset: Dataset, method: BaseMethod) -> str:
    aggregator, settings, tensors = aggregator_for(config), config.federation, method.trained()
    trained = count_values(tensors)
    shared = trained - sum(tensors[name].numel() for name in private_names(method, aggregator))
    drawn = len(sample_clients(len(dataset.data.clients), settings.share_for(method), config.seed, 1))
    down, up = method.exchanges * shared, drawn * method.values_returned(shared)
    sent = method.plan_rounds(settings.rounds) * values_sent(aggregator, drawn, down, up)
    most = "" if method.takes_steps else "at most "
    return f"To train: {trained:,} values. To send, down and up: {most}{sent:,} ({sent * 4 / 1e6:,.1f} MB)."
