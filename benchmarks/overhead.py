"""What a round costs beside a bare PyTorch loop over the same batches.

python benchmarks/overhead.py [key=value ...]

FedViT on ViT-B/16. The round decodes its pictures, resets, checks and averages the clients' models, and
writes its checkpoint. The bare loop trains one model with one optimiser, on batches that were made
beforehand. Neither is scored. They take turns, after one turn each to warm up.
"""

import copy
import sys
import tempfile

import torch
from measure import federation_of, rounds_of
from timing import seconds
from torch.nn.functional import cross_entropy

from fedmm.config.files import load_config
from fedmm.utils.hashing import rng_for
from fedmm.utils.processes import Processes

TURNS = 1
WORKLOAD = [
    "method=fedvit",
    "data={classes: 4, rows_per_class: 20}",
    "missing.ratio=0",
    "federation={clients: 2, rounds: 100, score_every: 100}",
    "optim.batch_size=16",
]


def main(output: str) -> None:
    config, processes = load_config([*WORKLOAD, *sys.argv[1:], f"output={output}"]), Processes()
    server, simulation, _ = federation_of(config)
    feed = simulation.setup.training.feed
    bare = copy.deepcopy(server.method, {id(each): each for each in feed.inputs})  # of all but its inputs
    whole_round = rounds_of(server, simulation, config)

    size = config.optim.batch_size
    batches = [
        batch for each in simulation.trainers for batch in feed.epoch(each.rows, size, rng_for("bare"))
    ]
    optimizer = torch.optim.AdamW(bare.to(processes.device).train().parameters(), 2e-5, fused=True)

    def bare_loop() -> None:
        for batch in batches * config.federation.local_epochs:
            optimizer.zero_grad()
            logits = bare.head(bare.vit.model(pixel_values=batch[feed.inputs[0]]).logits)
            cross_entropy(logits, batch.labels).backward()
            optimizer.step()

    turns = []
    for turn in range(TURNS + 1):
        turns.append((seconds(whole_round), seconds(bare_loop)))
        print("{}: round {:.1f} s, bare loop {:.1f} s".format(turn or "warm-up", *turns[-1]), flush=True)
    ours, plain = (sum(column) for column in zip(*turns[1:], strict=True))
    print(f"A round costs {ours / plain:.3f} times the bare loop.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
