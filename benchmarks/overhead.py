"""What a round costs beside a bare PyTorch loop over the same batches.

python benchmarks/overhead.py [key=value ...]

FedViT on ViT-B/16. The round decodes its pictures, resets, checks and averages the clients' models, and
writes its checkpoint. The bare loop trains one model with one optimiser, on batches that were made
beforehand. Neither is scored. They take turns, after one turn each to warm up.
"""

import sys
import tempfile

import torch
from timing import seconds
from torch.nn.functional import cross_entropy

from fedmm.config.files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.experiment import assemble
from fedmm.runs.folder import RunFolder
from fedmm.runs.preparation import build_method, complete_data, load_data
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
    loaded, encoders = load_data(config), Encoders(config.encoders, config.cache_dir, processes)
    method, bare = (build_method(config, loaded.data.class_names, encoders) for _ in range(2))
    federation = assemble(config, method, loaded, complete_data(config, loaded, encoders), processes)
    state, folder = federation.initial_state(), RunFolder(config, processes)
    rounds, feed = federation.run(state), federation.local.feed

    size = config.optim.batch_size
    batches = [batch for rows in federation.trainers for batch in feed.epoch(rows, size, rng_for("bare"))]
    optimizer = torch.optim.AdamW(bare.to(processes.device).train().parameters(), 2e-5, fused=True)

    def bare_loop() -> None:
        for batch in batches * config.federation.local_epochs:
            optimizer.zero_grad()
            logits = bare.head(bare.vit.model(pixel_values=batch[encoders.pixels]).logits)
            cross_entropy(logits, batch.labels).backward()
            optimizer.step()

    def whole_round() -> None:
        folder.save_round(next(rounds), state, {})

    turns = []
    for turn in range(TURNS + 1):
        turns.append((seconds(whole_round), seconds(bare_loop)))
        print("{}: round {:.1f} s, bare loop {:.1f} s".format(turn or "warm-up", *turns[-1]), flush=True)
    ours, plain = (sum(column) for column in zip(*turns[1:], strict=True))
    print(f"A round costs {ours / plain:.3f} times the bare loop.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
