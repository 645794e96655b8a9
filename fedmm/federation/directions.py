"""The empirical study's diagnostic: do clients move a prompt the way that the server and the others do?"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import normalize

from fedmm.method import Tensors


def compare_directions(
    broadcast: Tensors, clients: Mapping[int, Tensors], aggregate: Tensors
) -> dict[str, Any]:
    """For each prompt, `[tokens, width]`: the cosines between updates, averaged over its tokens.

    `to_server` compares each client's update with the server's, and `between` the clients with each other.
    """
    prompts = {}
    for name, start in broadcast.items():
        ends = torch.stack([tokens[name] for tokens in (*clients.values(), aggregate)])
        moves = normalize(ends.double() - start, dim=-1, eps=1e-30).flatten(1)
        cosines = moves @ moves.T / len(start)
        prompts[name] = {"to_server": cosines[:-1, -1].tolist(), "between": cosines[:-1, :-1].tolist()}
    return {"clients": list(clients), "prompts": prompts}
