"""Making the fills that the store lacks.

Processes claim work through the store as they become free, whether they belong to one launch or to
several. So nothing is made twice, and a slow or killed process holds up only the batch in its hands.
"""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack

from fedmm.completion.generator import Gap, Generator, Job, Recipe
from fedmm.completion.store import FillStore, StoredFill
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.hashing import derive_seed
from fedmm.utils.processes import Processes

Orders = Mapping[str, tuple[Gap, Recipe]]

POLL_SECONDS = 0.2


def make_missing(
    generator: Generator, orders: Orders, store: FillStore, processes: Processes
) -> tuple[dict[str, StoredFill], set[str]]:
    """An entry for every order, and the keys of those that this launch made."""
    entries = {
        key: entry for key in orders if (entry := store.get(key)) and entry.is_final(generator.retries)
    }
    missing = processes.from_main([key for key in orders if key not in entries])
    made: list[str] = []
    if missing:
        generator.prepare([orders[key][0] for key in missing])
        try:
            made = _work_through(deque(missing), generator, orders, store)
        finally:
            generator.release()
    made = processes.gather(made)
    processes.require_shared(store.folder, seen=len(set(made)) == len(made))
    for key in orders.keys() - entries.keys():
        entry = store.get(key)
        processes.require_shared(store.folder, seen=entry is not None)
        assert entry is not None
        entries[key] = entry
    return entries, set(made)


def make_unstored(generator: Generator, orders: Orders) -> dict[str, StoredFill]:
    """The same entries, kept nowhere."""
    generator.prepare([gap for gap, _ in orders.values()])
    entries: dict[str, StoredFill] = {}
    for attempt in range(generator.retries + 1):
        waiting = [key for key in orders if key not in entries or entries[key].fill.flaw]
        for keys in chunks(waiting, generator.batch_size):
            fills = generator.generate([_job(orders, key, attempt) for key in keys])
            entries |= {key: StoredFill(fill, attempt + 1) for key, fill in zip(keys, fills, strict=True)}
    return entries


def _job(orders: Orders, key: str, attempt: int) -> Job:
    return Job(*orders[key], derive_seed(key, attempt), attempt)


def _work_through(queue: deque[str], generator: Generator, orders: Orders, store: FillStore) -> list[str]:
    modality, total = orders[queue[0]][0].modality, len(queue)
    made: list[str] = []
    with progress(f"Filling {modality}s ({generator.options.name})", total, modality) as bar:
        while queue:
            with ExitStack() as claims:
                jobs = _claim_batch(queue, generator, orders, store, claims)
                fills = generator.generate(list(jobs.values())) if jobs else []
                for (key, job), fill in zip(jobs.items(), fills, strict=True):
                    entry = StoredFill(fill, job.attempt + 1)
                    store.put(key, entry)
                    (made if entry.is_final(generator.retries) else queue).append(key)
            bar.update(total - len(queue) - bar.n)
            if queue and not jobs:
                time.sleep(POLL_SECONDS)  # all that is left is in other hands
    return made


def _claim_batch(
    queue: deque[str], generator: Generator, orders: Orders, store: FillStore, claims: ExitStack
) -> dict[str, Job]:
    """Take keys from the queue: finished ones leave it, and those claimed by others go to its end."""
    jobs: dict[str, Job] = {}
    for _ in range(len(queue)):
        key = queue.popleft()
        if (claim := store.claim(key)) is None:
            queue.append(key)
            continue
        entry = store.get(key)
        if entry and entry.is_final(generator.retries):
            claim.release()
            continue
        claims.callback(claim.release)
        jobs[key] = _job(orders, key, entry.attempts if entry else 0)
        if len(jobs) == generator.batch_size:
            break
    return jobs
