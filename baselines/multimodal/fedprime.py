"""FED-PRIME (Phung et al., ICCV 2025): each row picks prompts from two pools, and the server matches one.

The server averages the intra pool, and merges the inter pools by Hungarian matching. We cap that pool at
`max_pool`, keeping the most popular prompts, and count the whole cap as sent.

Departures from the released code:
- Its clients share one set of parameters, and so train in sequence. Here each starts from the broadcast.
- It picks prompts by a vote over the batch. Here each row picks its own.
- It pushes prompts away from their queries, or omits the term. Here the loss is 1 - cosine.
- It never averages the query maps, and records only the last batch's picks. Here the whole round counts.
- It pools a prompt, and leaves ViLT's modality embeddings random. Here the class token is pooled.
- It scores unassigned centres by log(1 - pi). Here only assigned pairs are scored.
"""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fedmm.baselines.multimodal.prompt_matching import match_prompts
from fedmm.baselines.multimodal.prompted import PromptedOptions, prompted_backbone, wide_head
from fedmm.encoders.inputs import Batch
from fedmm.method import LocalWork, Losses, Method, RoundContext, SentSums, Shapes, Tensors
from fedmm.options import Size
from fedmm.task import Task
from fedmm.utils.hashing import torch_seeded

POOLS = ("intra", "inter")


class FedPrime(Method):
    class Options(PromptedOptions):
        pool: Size = Field(20, description="Prompts in each pool at the start.")
        max_pool: Size = Field(60, description="The most that the matched pool grows to.")
        picks: PositiveInt = Field(5, description="Prompts that a row takes from each pool.")
        pull_weight: float = Field(0.01, ge=0, description="Of the distance from a query to its picks.")

        @model_validator(mode="after")
        def _sizes_agree(self) -> Self:
            if not self.picks <= self.pool <= self.max_pool:
                raise ValueError("picks must be at most pool, and pool at most max_pool")
            return self

    options: Options
    follows_objective = True
    sent_sums = SentSums("your pool of prompts, and which of them your rows used", add_up=False)
    optim_defaults: ClassVar[dict[str, Any]] = {"optimizer": "sgd", "lr": 0.05, "batch_size": 64}
    used: Tensor

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.backbone = prompted_backbone(options, task.encoders)
        self.inputs, width = self.backbone.inputs, self.backbone.width
        intra, inter = torch.empty(2, options.pool, width).uniform_(-1, 1) * (6 / (5 * width)) ** 0.5
        # The matched pool changes its size, so its empty places are zero.
        pools = {"intra": intra.clone(), "inter": pad(inter, (0, 0, 0, options.max_pool - options.pool))}
        self.pools = nn.ParameterDict({name: nn.Parameter(prompts) for name, prompts in pools.items()})
        self.queries = nn.ModuleDict({name: nn.Linear(width, width, bias=False) for name in POOLS})
        self.head = wide_head(self.backbone.pooled_width, len(task.class_names))
        self.register_buffer("used", torch.zeros(options.max_pool, dtype=torch.bool), persistent=False)

    def pick(self, name: str, peak: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's nearest prompts: their cosines, and their places in the pool."""
        pool = self.pools[name]
        cosines = (normalize(self.queries[name](peak)) @ normalize(pool).T).float()
        return cosines.where(pool.any(1), -2).topk(self.options.picks)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The pooled vectors, and each row's summed distance to its picks."""
        embedded = self.backbone.embed(batch)
        peak = self.backbone.peak(*embedded)
        picked = {name: self.pick(name, peak) for name in POOLS}
        if self.training:
            self.used.index_fill_(0, picked["inter"][1].flatten(), True)
        prompts = torch.cat([nn.functional.embedding(picked[name][1], self.pools[name]) for name in POOLS], 1)
        distances = torch.cat([1 - cosines for cosines, _ in picked.values()], 1).sum(1)
        return self.backbone.read(embedded, prompts[:, None]), distances

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.read(batch)[0])

    def loss(self, batch: Batch) -> Losses:
        pooled, distances = self.read(batch)
        return {
            "cross_entropy": batch.loss(self.head(pooled)),
            "pull": self.options.pull_weight * distances.mean(),
        }

    def client_update(self, work: LocalWork) -> Tensors:
        """The matched pool goes under the client's own name, so that it is not added to the others'."""
        self.used.zero_()
        work.train()
        sent: Tensors = dict(self.trained())
        pool = sent.pop("pools.inter")
        return sent | {f"inter/{work.context.client:09}": pool[pool.any(1)], "used": self.used.float()}

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        pool = model["pools.inter"]
        return {f"inter/{context.client:09}": tuple(pool[pool.any(1)].shape), "used": tuple(self.used.shape)}

    def values_returned(self, received: int) -> int:
        return received + self.options.max_pool

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        pools = torch.stack([sums[name].cpu().float() for name in sorted(sums) if name.startswith("inter/")])
        used = pools[:, sums["used"].cpu()[: pools.shape[1]] > 0]
        with torch_seeded(context.seed, "prompt matching", context.round):
            centres = match_prompts(used)[: self.options.max_pool]
        return {"pools.inter": pad(centres, (0, 0, 0, self.options.max_pool - len(centres)))}
