"""All that a federation carries from one round to the next."""

from dataclasses import dataclass, field

import torch

from fedmm.method import Tensors


@dataclass
class State:
    """A server's has no `private` and no `personal`. A simulation adds its clients' for a checkpoint.

    Attributes:
        shared: The model that is broadcast.
        server: An aggregator's own tensors, which are checkpointed.
    """

    shared: Tensors
    private: dict[int, Tensors] = field(default_factory=dict)  # by client, once it has trained
    server: Tensors = field(default_factory=dict)
    round: int = 0
    personal: dict[int, Tensors] = field(default_factory=dict)  # by client: scored, but never trained on
    average: Tensors = field(default_factory=dict)  # of the rounds' aggregates: likewise

    @property
    def owners(self) -> set[int]:
        """The clients that have tensors of their own."""
        return self.private.keys() | self.personal.keys()

    def own(self, client: int) -> Tensors:
        return self.private.get(client, {}) | self.personal.get(client, {})

    def model_of(self, client: int | None) -> Tensors:
        return self.shared | self.average | ({} if client is None else self.own(client))

    def trained_tensors(self) -> Tensors:
        return self.model_of(None) | _by_client(
            "client", {client: self.own(client) for client in self.owners}
        )


def _by_client(prefix: str, owned: dict[int, Tensors]) -> Tensors:
    return {
        f"{prefix}/{client}/{name}": value
        for client, tensors in owned.items()
        for name, value in tensors.items()
    }


def to_tensors(state: State) -> Tensors:
    kept = {"server": state.server, "average": state.average}
    return (
        state.shared
        | _by_client("client", state.private)
        | _by_client("personal", state.personal)
        | {f"{prefix}/{name}": value for prefix, tensors in kept.items() for name, value in tensors.items()}
    )


def from_tensors(tensors: Tensors, number: int, device: torch.device) -> State:
    state = State(shared={}, round=number)
    for name, value in tensors.items():
        match name.split("/"):
            case ["client", client, parameter]:
                state.private.setdefault(int(client), {})[parameter] = value.clone()
            case ["personal", client, parameter]:
                state.personal.setdefault(int(client), {})[parameter] = value.clone()
            case ["average", parameter]:
                state.average[parameter] = value.to(device, copy=True)
            case ["server", *rest]:
                state.server["/".join(rest)] = value.to(device, copy=True)
            case _:
                state.shared[name] = value.to(device, copy=True)
    return state
