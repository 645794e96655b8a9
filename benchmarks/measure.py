"""One side of one workload. speed.py gives each a process, so that its peak memory is its own.

python benchmarks/measure.py FUNCTION ARGUMENTS_AS_JSON    # prints what the function returns, as JSON
"""

import copy
import json
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median
from typing import Any

import torch
from timing import operations, peak_bytes, product_rate, profile, python_profile, seconds

from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.simulating import simulate
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.config.files import load_config
from fedmm.config.schema import Config
from fedmm.data.images.transforms import View
from fedmm.encoders.catalog import Encoders
from fedmm.federation.rounds import run_rounds
from fedmm.federation.server import Server
from fedmm.runs.folder import RunFolder
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.utils.allocation import tune_allocation
from fedmm.utils.devices import DTYPES, autocast, has_fast_bf16
from fedmm.utils.processes import Processes, own_cores

Figures = dict[str, Any]


def machine() -> Figures:
    device = Processes().device
    name = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{torch.get_num_threads()} CPU thread(s)"
    )
    return {
        "name": name,
        "torch": torch.__version__,
        "precisions": ["fp32", *["bf16"] * has_fast_bf16(device)],
    }


def make_models(words: list[str], wanted: list[str], is_tiny: bool) -> None:
    from random_models import save_bert, save_clip, save_vit

    def captions() -> list[str]:
        return [text for row in load_data(load_config(words)).data.train for text in row.texts]

    makers = {
        "vit": save_vit,
        "small-vit": lambda folder, _: save_vit(folder, image_size=32, num_hidden_layers=1),
        "bert": lambda folder, is_tiny: save_bert(folder, captions(), is_tiny),
    }
    for name in wanted:
        makers.get(name, save_clip)(Path(name), is_tiny)


def federation_of(config: Config, one_batch: bool = False) -> tuple[Server, Simulation, Figures]:
    """Ready for its first round; and what it encoded on the way, in how long."""
    loaded, processes = load_data(config), Processes()
    if one_batch:
        data, size = loaded.data, config.optim.batch_size
        rows = data.train[:: len(data.train) // size][:size]
        loaded = replace(loaded, data=replace(data, clients=[rows], validation=[], test=data.test[:1]))
    encoders, made = Encoders(config.encoders, config.cache_dir, processes), []
    task = task_for(config, loaded, encoders)
    method, completed = method_to_train(config, task), complete_data(config, loaded, encoders)
    took = seconds(lambda: made.extend(simulate(config, task, method, completed)))
    encoded = {encoder.modality: encoder.encoded for encoder in encoders.used.values() if encoder.encoded}
    return *made, {"seconds": took, "encoded": encoded}


def rounds_of(server: Server, simulation: Simulation, config: Config) -> Callable[[], None]:
    """Each call trains, aggregates, scores and writes a checkpoint."""
    folder, rounds = RunFolder(config, simulation.processes), run_rounds(server, simulation)
    folder.path.mkdir(parents=True, exist_ok=True)
    return lambda: folder.save_round(next(rounds).record, simulation.checkpoint(server.state), {})


def cold(words: list[str], is_step: bool) -> Figures:
    return federation_of(load_config(words), is_step)[2]


def ours(words: list[str], is_step: bool, turns: int, profiled: bool) -> Figures:
    config = load_config(words)
    server, simulation, _ = federation_of(config, is_step)
    device, training = simulation.processes.device, simulation.setup.training
    private, rows, context = simulation.clients[0].assignment(next(server.rounds_left()))

    def step() -> None:
        server.state.shared = training.run(server.broadcast, private, rows, context).shared

    work = step if is_step else rounds_of(server, simulation, config)
    # What a run does once, such as encoding hand-written prompts, must not be counted.
    training.run(server.broadcast, private, rows[:1], context)
    if turns == 1 and device.type == "cpu" and not profiled:  # counting would take as long again
        return {"seconds": seconds(work), "peak": peak_bytes(device)}
    count, peak = operations(work), peak_bytes(device)  # before the rate's own matrices
    rates, times = [product_rate(device, DTYPES[config.precision])], []
    for _ in range(turns):
        times.append(seconds(work))
        rates.append(product_rate(device, DTYPES[config.precision]))
    return {
        "seconds": median(times),
        "times": times,
        "rate": mean(rates),
        "utilisation": count / median(times) / mean(rates),
        "peak": peak if device.type == "cuda" else peak_bytes(device),
        "profile": profile(work) if profiled else "",
    }


def plain(words: list[str], is_step: bool, turns: int) -> Figures:
    """Extrapolated from warm parts. Decoding is free, as if a loader's workers hid it."""
    import plain_fedmvp
    import plain_prompts

    config, device = load_config(words), Processes().device
    data, name, batch_size = load_data(config).data, config.method.name, config.optim.batch_size
    rows = data.train[:batch_size]
    stepped = 1 if name == "cocoop" else len(rows)  # more would not fit in memory
    pictures = [row.picture.decode() for row in rows]
    if name == "fedmvp":
        model = plain_fedmvp.FedMVP(config.encoders.image, config.encoders.text, len(data.class_names))
        inputs = model.read(pictures, [row.texts[0] for row in rows])
    else:
        model = plain_prompts.METHODS[name](config.encoders.clip, data.class_names)
        inputs = [torch.stack([model.preprocess(picture) for picture in pictures])]
    inputs, labels = (
        [each.to(device) for each in inputs],
        torch.tensor([row.label for row in rows]).to(device),
    )
    model.to(device).set_up()
    trained = [value for value in model.parameters() if value.requires_grad]
    optimizer = torch.optim.AdamW(trained) if name == "fedmvp" else torch.optim.SGD(trained, 0.002, 0.9)
    copying, held = mean(seconds(lambda: copy.deepcopy(model)) for _ in range(2)), {}

    def frozen(key: str, function: Callable[..., Any], *arguments: Any) -> float:
        with torch.no_grad(), autocast(config.precision, device):
            return seconds(lambda: held.update({key: function(*arguments)}))

    def step() -> None:
        optimizer.zero_grad()
        with autocast(config.precision, device):
            loss = model.loss(held["encoded"][:1] if name == "cocoop" else held["encoded"], labels[:stepped])
        model.backward(loss)
        optimizer.step()

    timed = [(frozen("encoded", model.encode, *inputs), seconds(step)) for _ in range(1 + turns)]
    encoding, stepping = (median(column) for column in zip(*timed[1:], strict=True))
    if is_step:
        return {"seconds": encoding + stepping * len(rows) / stepped, "peak": peak_bytes(device)}
    inputs = [torch.cat([each] * (4 if device.type == "cuda" else 1)) for each in inputs]  # to fill a GPU
    for _ in range(2 if device.type == "cuda" else 1):  # a GPU must first meet these shapes
        classes = frozen("classes", model.classes)  # once a round, though usual code does it for every batch
        per_row = frozen("logits", model.score, held["classes"], *inputs) / len(inputs[0])
    scoring = classes + per_row * len([*data.validation, *data.test])
    steps = sum(-(-len(own) // batch_size) for own in data.clients)
    training = len(data.clients) * copying + len(data.train) / len(rows) * encoding + steps * stepping
    return {"seconds": training + scoring, "steps": steps, "peak": peak_bytes(device)}


def _views_to_cache(config: Config) -> list[View]:
    count = 1024 if Processes().device.type == "cuda" else 64
    data = load_data(config).data
    return [View(row.picture) for row in [*data.train, *data.test][:count]]


def fill(words: list[str], turns: int) -> Figures:
    """For one image, from its file to the cache, with the model loaded."""
    config, processes, times = load_config(words), Processes(), []
    encoders, views = Encoders(config.encoders, config.cache_dir, processes), _views_to_cache(config)
    for own in [views[:16]] + [views] * turns:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            encoders.cache_dir = Path(folder)
            encoders.used.clear()
            times.append(seconds(partial(encoders.clip_features().prepare, own)))
    return {"seconds": median(times[1:]) / len(views), "peak": peak_bytes(processes.device)}


def plain_fill(words: list[str], turns: int) -> Figures:
    """Decoding counts here, on a thread for each core, and nothing is stored."""
    import plain_prompts

    config, device = load_config(words), Processes().device
    model, views = plain_prompts.PromptFL(config.encoders.clip, ["any"]).to(device), _views_to_cache(config)

    def encode(own: list[View]) -> None:
        with ThreadPoolExecutor(own_cores()) as pool, torch.no_grad(), autocast(config.precision, device):
            decoded = pool.map(lambda view: model.preprocess(view.picture.decode()), own)
            while batch := list(islice(decoded, 32)):
                model.encode(torch.stack(batch).to(device)).cpu()

    times = [seconds(partial(encode, own)) for own in [views[:16]] + [views] * turns]
    return {"seconds": median(times[1:]) / len(views), "peak": peak_bytes(device)}


def scoring(words: list[str], profiled: bool) -> Figures:
    server, simulation, _ = federation_of(load_config(words))
    work = partial(
        server.scoring.scores, partial(simulation.evaluate, server.model, next(server.rounds_left()))
    )
    return {"times": [seconds(work) for _ in range(6)], "profile": python_profile(work) if profiled else ""}


def small_rounds(words: list[str], turns: int, export: str, profiled: bool) -> Figures:
    """With `export`, the job's rows and first weights go to that file, and the last weights beside it."""
    from safetensors.torch import save_file

    config = load_config(words)
    server, simulation, encoding = federation_of(config)
    feed, head = simulation.setup.training.feed, server.method.head
    clients, test = [each.rows for each in simulation.clients], [row for row, _ in simulation.common.test]
    if export:
        job = {"weight": head.weight.detach().clone(), "bias": head.bias.detach().clone()}
        for prefix, groups in (("", clients), ("test_", [test])):
            job[f"{prefix}x"] = torch.stack(
                [feed.fixed_batch(rows)[feed.inputs[0]].summary for rows in groups]
            ).squeeze(0)
            job[f"{prefix}y"] = torch.tensor([[row.label for row in rows] for rows in groups]).squeeze(0)
        settings = config.optim.model_dump() | {"epochs": config.federation.local_epochs, "rounds": 1 + turns}
        save_file(job, export, {"settings": json.dumps(settings)})
    work = rounds_of(server, simulation, config)
    times = [seconds(work) for _ in range(1 + turns)]
    if export:
        save_file(head.state_dict(), f"{export}.ours")  # scoring has left the aggregate in the model
    record = json.loads((config.output / "rounds.jsonl").read_text().splitlines()[-1])
    figures = {"times": times, "cold": encoding["seconds"], "accuracy": record["metrics"]["accuracy"]}
    return figures | {"profile": python_profile(work) if profiled else ""}


def difference(export: str) -> float:
    """Between our last weights and Flower's, relative to how far they moved."""
    from safetensors.torch import load_file

    first, own, flowers = (load_file(export + suffix)["weight"] for suffix in ("", ".ours", ".result"))
    return ((own - flowers).norm() / (own - first).norm()).item()


if __name__ == "__main__":
    tune_allocation()  # as the `fedmm` command does, for both sides
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
