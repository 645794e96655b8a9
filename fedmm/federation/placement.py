"""Which clients take part in a round, and which process trains each."""

import heapq
from collections.abc import Mapping

from fedmm.utils.hashing import rng_for


def sample_clients(clients: int, participation: float, seed: int, number: int) -> list[int]:
    count = max(1, round(participation * clients))
    return sorted(rng_for(seed, "participation", number).choice(clients, count, replace=False).tolist())


def place(sizes: Mapping[int, int], processes: int) -> list[list[int]]:
    """Each process's clients: the largest first, onto the least loaded."""
    placed: list[list[int]] = [[] for _ in range(processes)]
    loads = [(0, rank) for rank in range(processes)]
    for client in sorted(sizes, key=lambda client: (-sizes[client], client)):
        load, rank = loads[0]
        placed[rank].append(client)
        heapq.heapreplace(loads, (load + sizes[client], rank))
    return placed
