"""The work that a run will do, reckoned from its models' configs. No weights are downloaded or read."""

from collections.abc import Iterator, Mapping

from fedmm.completion.fill import Filler, gaps_of
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.pretrained import ShapeOnlyModel
from fedmm.federation.sampling import sample_clients
from fedmm.method import Method, count_values
from fedmm.runs.assembly import inference_for, rows_read, strategy_for
from fedmm.runs.preparation import Loaded, method_for, warnings_about_inputs
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


def forecast(config: Config, loaded: Loaded) -> list[str]:
    encoders = Encoders(config.encoders, config.cache_dir, Processes(), ShapeOnlyModel)
    modalities = config.modalities
    gaps, lines = gaps_of(loaded.data), []
    for modality in modalities:
        if count := sum(gap.modality == modality for gap in gaps):
            lines.append(f"{count:,} {modality} gaps go to {getattr(config.completion, modality).name}.")
    try:
        filler = Filler(config.completion, modalities, loaded.source.subject, encoders, config.cache_dir)
        outcomes, unmade = filler.preview(gaps)
        lines.append(f"To generate: {unmade['image']:,} images and {unmade['text']:,} texts.")
        method = method_for(config, loaded, encoders)
        completion = Completion(loaded.data, outcomes, {}, modalities)
        lines += _encoding(config, method, completion, unmade)
        lines += [_traffic(config, loaded, method), *warnings_about_inputs(loaded, encoders)]
    except UserError as error:
        lines.append(f"The rest cannot be reckoned, and the run would stop here: {error}")
    return lines


def _encoding(
    config: Config, method: Method, completion: Completion, unmade: Mapping[str, int]
) -> Iterator[str]:
    feed = inference_for(config, method, Processes().device).feed
    views, items = feed.views, feed.items(*rows_read(config, completion.after, method))
    for encoder in method.inputs:
        modality = encoder.modality
        if not isinstance(encoder, FrozenEncoder):
            yield f"The {modality}s go through a model at every step."
            continue
        missing, cached = encoder.missing(items[modality])
        per_fill = 1 if modality == "text" else 0 if views == "live" else views
        count = len(missing) + per_fill * unmade[modality]
        size = count * encoder.mean_bytes(missing or items[modality])
        yield f"To encode: about {count:,} {modality}s, {size / 1e6:,.1f} MB on disk; {cached:,} are cached."
        if modality == "image" and views == "live":
            yield "Training images are also encoded afresh at every step."


def _traffic(config: Config, loaded: Loaded, method: Method) -> str:
    strategy, settings, tensors = strategy_for(config), config.federation, method.trained()
    trained = count_values(tensors)
    shared = trained - sum(tensors[name].numel() for name in strategy.private_names(method))
    drawn = len(sample_clients(len(loaded.data.clients), settings.share_for(method), config.seed, 1))
    down, up = method.exchanges * shared, drawn * method.values_returned(shared)
    sent = method.plan_rounds(settings.rounds) * strategy.traffic(drawn, down, up)
    most = "" if method.takes_steps else "at most "
    return f"To train: {trained:,} values. To send, down and up: {most}{sent:,} ({sent * 4 / 1e6:,.1f} MB)."
