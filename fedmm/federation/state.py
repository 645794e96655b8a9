"""All that a federation carries from one round to the next."""

from dataclasses import dataclass, field

import torch

from fedmm.method import Method, Tensors


@dataclass
class State:
    shared: Tensors
    private: dict[int, Tensors] = field(default_factory=dict)  # by client, once it has trained
    server: Tensors = field(default_factory=dict)  # the aggregator's own
    round: int = 0

    def trained_tensors(self) -> Tensors:
        return self.shared | {
            f"client/{client}/{name}": value
            for client, tensors in self.private.items()
            for name, value in tensors.items()
        }


def read_from(method: Method) -> tuple[Tensors, Tensors]:
    """Copies of the method's trained tensors: the shared ones, and the private ones."""
    shared: Tensors = {}
    private: Tensors = {}
    for name, value in method.trained().items():
        if method.is_private(name):
            private[name] = value.detach().to("cpu", copy=True)  # there is a set for every client
        else:
            shared[name] = value.detach().clone()
    return shared, private


@torch.no_grad()
def write_to(method: Method, tensors: Tensors) -> None:
    for name, value in method.trained().items():
        value.copy_(tensors[name])


def to_tensors(state: State) -> Tensors:
    return state.trained_tensors() | {f"server/{name}": value for name, value in state.server.items()}


def from_tensors(tensors: Tensors, number: int, device: torch.device) -> State:
    state = State(shared={}, round=number)
    for name, value in tensors.items():
        match name.split("/"):
            case ["client", client, parameter]:
                state.private.setdefault(int(client), {})[parameter] = value.clone()
            case ["server", *rest]:
                state.server["/".join(rest)] = value.to(device, copy=True)
            case _:
                state.shared[name] = value.to(device, copy=True)
    return state
