"""FED-PRIME's server: clients' prompts that mean the same become one, whatever their places in the pool."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

PASSES, RATE, HIDDEN = 5, 1e-3, 128


class Centres(nn.Module):
    """Each is a Gaussian, whose deviations and popularity two small networks read off its mean."""

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        self.means, width = nn.Parameter(means.clone()), means.shape[1]
        self.deviation, self.popularity = (
            nn.Sequential(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, made)) for made in (width, 1)
        )

    def forward(self, prompts: Tensor) -> Tensor:
        """`[prompts, centres]`: the log-density plus the log-popularity, less a constant."""
        means, log_deviations = self.means, logsigmoid(self.deviation(self.means))
        precision = (-2 * log_deviations).exp()
        squares = prompts.square() @ precision.T - 2 * prompts @ (means * precision).T
        own = (means.square() * precision / 2 + log_deviations).sum(1)
        return logsigmoid(self.popularity(means))[:, 0] - own - squares / 2


@torch.enable_grad()
def match_prompts(prompts: Tensor) -> Tensor:
    """From `[clients, m, width]` to the centres that have a prompt, the most popular first."""
    clients, count, _ = prompts.shape
    centres, places = Centres(prompts.flatten(0, 1)), torch.arange(count)
    optimiser = torch.optim.Adam(centres.parameters(), RATE)
    assigned = torch.stack([torch.randperm(clients * count)[:count] for _ in range(clients)])
    for _ in range(PASSES):
        for client, own in enumerate(prompts):
            optimiser.zero_grad()
            (-centres(own)[places, assigned[client]].sum()).backward()
            optimiser.step()
            with torch.no_grad():
                assigned[client] = torch.from_numpy(linear_sum_assignment(centres(own), maximize=True)[1])
    votes = assigned.flatten().bincount(minlength=clients * count)
    return centres.means.detach()[votes.argsort(descending=True, stable=True)[: votes.count_nonzero()]]
