"""Which process trains each client."""

import heapq
from collections.abc import Mapping


def place(sizes: Mapping[int, int], processes: int) -> list[list[int]]:
    """Each process's clients: the largest first, onto the least loaded."""
    placed: list[list[int]] = [[] for _ in range(processes)]
    loads = [(0, rank) for rank in range(processes)]
    for client in sorted(sizes, key=lambda client: (-sizes[client], client)):
        load, rank = loads[0]
        placed[rank].append(client)
        heapq.heapreplace(loads, (load + sizes[client], rank))
    return placed
