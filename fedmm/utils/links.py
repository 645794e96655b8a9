"""Which things hang together, given links between pairs of them."""

import numpy as np
from numpy.typing import ArrayLike


def components(count: int, pairs: ArrayLike) -> np.ndarray:
    """A number for each of `count` things, the same for those that `pairs` link, also through others."""
    ends = np.asarray(pairs, int).reshape(-1, 2)
    if not len(ends):
        return np.arange(count)

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(ends), bool), tuple(ends.T)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])
