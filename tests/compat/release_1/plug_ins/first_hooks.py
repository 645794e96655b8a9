"""Plug-ins that use every hook of the first release, each in a way that shows in the weights."""

from pathlib import Path

import torch

import fedmm


class Staged(fedmm.PromptFL):
    def __init__(self, options, task):
        super().__init__(options, task)
        self.rounds_begun = 0

    def begin_round(self, number, rounds):
        super().begin_round(number, rounds)
        self.rounds_begun += 1
        self.pull = self.rounds_begun * number / rounds

    def begin_client(self):
        super().begin_client()
        self.start = self.context.detach().clone()

    def meet_client(self, labels):
        self.pull_by_labels = self.pull * (1 + sum(labels))

    def loss(self, batch):
        drift = (self.context - self.start).square().sum() + self.context.square().sum()
        return super().loss(batch) | {"drift": self.pull_by_labels * drift}


class Stacked(fedmm.PromptFL):
    stacks = True

    def stack_size(self):
        return min(2, super().stack_size())

    def begin_round(self, number, rounds):
        self.pull = number

    def begin_client(self):
        self.pull = 100  # a stack is not told

    def loss(self, batch):
        return super().loss(batch) | {"size": self.pull * self.context.square().sum()}


class Shrinking(fedmm.FedAvg):
    def stays_on_client(self, method, name):
        return name.endswith("bias") or super().stays_on_client(method, name)

    @torch.no_grad()
    def regularise(self, parameters, broadcast):
        for name, anchor in broadcast.items():
            parameters[name].grad.add_(anchor)
        return {"size": sum(anchor.square().sum() for anchor in broadcast.values())}

    def values_sent(self, clients, shared_values):
        return super().values_sent(clients, shared_values) + clients


class Clipping(fedmm.FedAvg):
    def step(self, value):
        return value.clamp(-0.2, 0.2)

    def aggregate(self, state, updates, server):
        clipped = (
            fedmm.Update(
                each.client, each.rows, {k: self.step(v) for k, v in each.tensors.items()}, each.shares
            )
            for each in updates
        )
        mean = super().aggregate(state, clipped, server)
        state.server["total"] = state.server.get("total", torch.zeros(())) + state.round
        return {name: value + 0.01 * state.server["total"] for name, value in mean.items()}


class Pooled(fedmm.FedAvg):
    pools_rows = True


class Gated(fedmm.FedAvg):
    """It gives every client a gate of its own, through the state."""

    def aggregate(self, state, updates, server):
        mean = super().aggregate(state, updates, server)
        state.personal.update({client: {"gate": mean["gate"].cpu() + client} for client in range(3)})
        return mean


class Hello(fedmm.Generator):
    def __init__(self, options, workshop):
        super().__init__(options, workshop=workshop)
        self.context = "a photo of"

    def plan(self, gap):
        return {"row": gap.row.id, "setting": self.workshop.setting}

    def generate(self, jobs):
        return [fedmm.Fill(texts=(f"{self.context} {self.workshop.modality}",)) for _ in jobs]


class Pictures(fedmm.Source):
    fedmvp_test_share = 0.5

    def load(self):
        self.has_text = not self.has_text or self.needs_sites
        files = sorted(Path(__file__).parent.parent.glob("stored/table/*.png"))
        records = [
            {"id": file.name, "image": str(file), "texts": [""] * (n % 2), "label": n % 4, "site": str(n % 3)}
            for n, file in enumerate(files)
        ]
        return fedmm.make_table(records, ["red", "green", "blue", "yellow"])
