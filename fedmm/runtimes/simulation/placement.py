"""Which process trains each client."""

import heapq
from collections.abc import Mapping

from fedmm.utils.batching import chunks


def place(sizes: Mapping[int, int], processes: int, at_once: int = 1) -> list[list[int]]:
    """Each process's clients: the largest first, so many at once, onto the least loaded."""
    placed: list[list[int]] = [[] for _ in range(processes)]
    loads = [(0, rank) for rank in range(processes)]
    for clients in chunks(sorted(sizes, key=lambda client: (-sizes[client], client)), at_once):
        load, rank = loads[0]
        placed[rank] += clients
        heapq.heapreplace(loads, (load + sum(sizes[client] for client in clients), rank))
    return placed
