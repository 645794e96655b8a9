"""A steady PromptFL round, scoring included, beside the plain way.

python benchmarks/prompt_round.py FOLDER data.root=FLOWERS [key=value ...]

ResNet-50 with random weights, 102 flower classes, 8 shots and 10 Dirichlet clients. FOLDER keeps the model
and its cached features. The plain round is extrapolated from warm steps, which take turns with our rounds.
Its short batches pay only for their own images, and its scoring encodes the classes only once.
"""

import sys
from math import ceil
from pathlib import Path
from statistics import mean

import torch
from plain_prompts import PlainCoOp, save_resnet
from timing import seconds
from torch.nn.functional import cross_entropy

from fedmm.config_files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.experiment import assemble
from fedmm.preparation import complete_data, load_data, method_for
from fedmm.processes import Processes

TURNS = 2
WORKLOAD = ["flip", "data={name: flowers102, split: random, test_fraction: 0.3}", "encoders.views=1"]


def main(folder: Path, overrides: list[str]) -> None:
    resnet, processes = save_resnet(folder / "rn50"), Processes()
    config = load_config([*WORKLOAD, f"encoders.clip={resnet}", f"cache_dir={folder / 'cache'}", *overrides])
    loaded, encoders = load_data(config), Encoders(config.encoders, config.cache_dir, processes)
    method = method_for(config, loaded, encoders)
    federation = assemble(config, method, loaded, complete_data(config, loaded, encoders), processes)
    rounds, data, size = federation.run(federation.initial_state()), loaded.data, config.optim.batch_size

    plain, rows = PlainCoOp(resnet, processes.device), data.train[:size]
    context = torch.nn.Parameter(0.02 * torch.randn(config.method.length, 512, device=processes.device))
    optimizer = torch.optim.SGD([context], 0.002, momentum=0.9)
    labels, images = torch.tensor([row.label for row in rows], device=processes.device), []

    def encode_images() -> None:
        pixels = torch.stack([plain.preprocess(row.picture.decode()) for row in rows])
        images.append(plain.model.encode_image(pixels.to(processes.device), normalize=True))

    def step() -> None:
        optimizer.zero_grad()
        cross_entropy(
            100 * images.pop() @ plain.class_features(data.class_names, context).T, labels
        ).backward()
        optimizer.step()

    def encode_classes() -> None:
        plain.class_features(data.class_names, context.detach())

    parts = {
        "our round": lambda: next(rounds),
        "images": encode_images,
        "step": step,
        "classes": encode_classes,
    }
    turns = []
    for turn in range(TURNS + 1):
        turns.append({name: seconds(work) for name, work in parts.items()})
        print(
            turn or "warm-up",
            *(f"{name} {each:.2f} s" for name, each in turns[-1].items()),
            sep="; ",
            flush=True,
        )
    warm = {name: mean(turn[name] for turn in turns[1:]) for name in parts}

    steps = sum(ceil(len(own) / size) for own in data.clients)
    pictures = len(data.train) + len(data.validation) + len(data.test)
    slow = steps * warm["step"] + pictures * warm["images"] / size + warm["classes"]
    print(f"{steps} steps, {pictures:,} pictures. Plain, extrapolated: {slow:.0f} s.")
    print(f"Ours: {warm['our round']:.1f} s, faster by {slow / warm['our round']:.1f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
