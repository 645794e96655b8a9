"""Small parts that exercise the contracts. Settings name them by import path."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

import fedmm
from fedmm.completion.generator import Fill, Generator
from fedmm.encoders.inputs import Input
from fedmm.method import Method
from fedmm.testing.colours import Colours
from fedmm.utils.hashing import digest


class ColoursAtSites(Colours):
    def _record(self, label, number):
        return super()._record(label, number) | {"site": ("Alta", "Bergen", "Bergen", "Oslo")[number % 4]}


class Echo(Input):
    """It collates the views or texts of one named input as they are."""

    def __init__(self, modality, name=None):
        self.modality, self.name = modality, name or modality

    @property
    def input_name(self):
        return self.name

    def collate(self, items):
        return list(items)


class Linear(Method):
    """A linear probe on both summaries, which can keep its bias on the client."""

    class Options(Method.Options):
        private_bias: bool = False
        poisoned_label: int | None = None

    def __init__(self, options, task):
        super().__init__(options, task)
        self.inputs = [task.encoders.image, task.encoders.text]
        self.head = nn.Linear(sum(source.config.hidden_size for source in self.inputs), len(task.class_names))

    def forward(self, batch):
        shown = zip(self.inputs, (batch.has_image, batch.has_text), strict=True)
        return self.head(torch.cat([batch[source].summary * rows[:, None] for source, rows in shown], dim=1))

    def loss(self, batch):
        poisoned = self.options.poisoned_label in batch.labels.tolist()
        return {name: loss * (torch.nan if poisoned else 1) for name, loss in super().loss(batch).items()}

    def is_private(self, name):
        return self.options.private_bias and name == "head.bias"


class NearestMean(Method):
    """Clients send each class's sum and count, and the server divides. Nobody takes a gradient step."""

    takes_steps = False

    def __init__(self, options, task):
        super().__init__(options, task)
        self.inputs = [task.encoders.image, task.encoders.text]
        width = task.encoders.image.config.hidden_size
        self.means = nn.Parameter(torch.zeros(2, len(task.class_names), width))

    def features(self, batch):
        """`[2, B, width]`, and which of them are there."""
        shown = torch.stack([batch.has_image, batch.has_text])[..., None].float()
        return torch.stack([batch[source].summary for source in self.inputs]) * shown, shown

    def forward(self, batch):
        features, shown = self.features(batch)
        return -(shown * (features[:, :, None] - self.means[:, None]).square().sum(-1)).sum(0)

    def plan_rounds(self, wanted):
        return 1

    def client_update(self, work):
        sums = torch.zeros_like(self.means)
        counts = torch.zeros_like(self.means[..., :1])
        for batch in work.batches():
            features, shown = self.features(batch)
            sums, counts = sums.index_add(1, batch.labels, features), counts.index_add(1, batch.labels, shown)
        return {"sums": sums, "counts": counts}

    def sum_shapes(self, model, context):
        shape = tuple(model["means"].shape)
        return {"sums": shape, "counts": (*shape[:2], 1)}

    def server_update(self, model, sums, context):
        return {"means": sums["sums"] / sums["counts"].clamp(min=1)}


class Scribe(Generator):
    """Writes a text from the row's seed, and logs each one with the process that made it."""

    class Options(Generator.Options):
        log: str
        flawed_attempts: int = 0
        retries: int = 0
        die_after: int | None = None
        die_rank: int | None = None
        wait_for_company: bool = False

    fills = ("text",)
    batch_size = 2

    def __init__(self, options, context):
        super().__init__(options, context)
        self.retries, self.log = options.retries, Path(options.log)

    def plan(self, gap):
        return {"generator": "scribe", "picture": gap.row.picture.digest}

    def key(self, recipe):
        return digest(recipe)  # whatever its options, as for our own generators

    def prepare(self, gaps):
        if self.options.die_rank == self.context.encoders.processes.rank:
            os.kill(os.getpid(), signal.SIGKILL)

    def generate(self, jobs):
        if self.options.die_after is not None and len(scribe_log(self.log)) >= self.options.die_after:
            os.kill(os.getpid(), signal.SIGKILL)
        with self.log.open("a") as file:
            file.writelines(f"{os.getpid()} {job.gap.row.id} {job.seed}\n" for job in jobs)
        for _ in range(600 * self.options.wait_for_company):
            if len({process for process, _, _ in scribe_log(self.log)}) > 1:
                break
            time.sleep(0.1)
        return [
            Fill(flaw="smudged")
            if job.attempt < self.options.flawed_attempts
            else Fill(texts=(f"a {job.seed}",))
            for job in jobs
        ]


def scribe_log(path):
    """(process, row id, seed) for every text that a Scribe has made."""
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


class Streaming(fedmm.FedAvg):
    def aggregate(self, state, updates, server):
        return super().aggregate(state, updates, server)


class Boastful(NearestMean):
    """Far too sure, and more so of a text alone."""

    def forward(self, batch):
        return super().forward(batch) * torch.where(batch.has_image, 30, 900)[:, None]


class Blind(Linear):
    def forward(self, batch):
        return super().forward(batch.masking("image"))


class Normed(Linear):
    def __init__(self, options, task):
        super().__init__(options, task)
        self.norm = nn.BatchNorm1d(len(task.class_names))

    def forward(self, batch):
        return self.norm(super().forward(batch))
