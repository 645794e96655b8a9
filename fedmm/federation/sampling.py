"""Which clients take part in a round."""

from fedmm.utils.hashing import rng_for


def sample_clients(clients: int, participation: float, seed: int, number: int) -> list[int]:
    count = max(1, round(participation * clients))
    return sorted(rng_for(seed, "participation", number).choice(clients, count, replace=False).tolist())
