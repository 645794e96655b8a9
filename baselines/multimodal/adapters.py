"""What the parameter-efficient methods share: frozen encoders, a few trained tensors in them, and a head."""

from abc import abstractmethod
from copy import copy
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.baselines.multimodal.towers import Bert, Cached, Tower, Vit
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch
from fedmm.encoders.text_models import TokenIds
from fedmm.method import Method, TrainedBy
from fedmm.options import Size
from fedmm.task import Task


class Adapted(Method):
    class Options(Method.Options):
        towers: Literal["both", "image", "text"] = Field(
            "both", description="The other's features are cached."
        )

    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "adamw",
        "lr": 1e-3,
        "batch_size": 64,
        "weight_decay": 0.01,
    }
    trained_by: ClassVar[TrainedBy] = {"image": ["encoders.image."], "text": ["encoders.text."]}

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        built = self.build_encoders(task.encoders)
        self.encoders = nn.ModuleDict(built)
        self.inputs = [source for encoder in built.values() for source in encoder.inputs]
        self.head = nn.Linear(sum(encoder.width for encoder in built.values()), len(task.class_names))

    def build_encoders(self, encoders: Encoders) -> dict[str, Any]:
        towers = self.options.towers
        return {
            "image": Cached(encoders.summaries("image")) if towers == "text" else self.adapted_vit(encoders),
            "text": Cached(encoders.summaries("text")) if towers == "image" else self.adapted_bert(encoders),
        }

    @abstractmethod
    def adapted_vit(self, encoders: Encoders) -> Tower: ...

    @abstractmethod
    def adapted_bert(self, encoders: Encoders) -> Tower: ...

    def forward(self, batch: Batch) -> Tensor:
        return self.head(torch.cat([encoder(batch) for encoder in self.encoders.values()], dim=1))


class Prompted(Adapted):
    """peft prompts text models only. For the ViT, its module holds the prompt, and the tower places it."""

    class Options(Adapted.Options):
        length: Size = Field(8, description="Virtual tokens, in each tower.")

    peft_config: ClassVar[Any]

    def adapted_bert(self, encoders: Encoders) -> Tower:
        from peft import get_peft_model

        bert = Bert(encoders, self.options.length)
        config = self.peft_config(task_type="FEATURE_EXTRACTION", num_virtual_tokens=self.options.length)
        if bert.pretrained.config.model_type != "bert":
            _try_prompt(bert, config)
        bert.model = get_peft_model(bert.model, config)
        return bert


def _try_prompt(bert: Bert, config: Any) -> None:
    """Some architectures fail on a prompt, and others ignore it."""
    from peft import get_peft_model

    with bert.pretrained.trying("it does not take this kind of prompt"), torch.enable_grad():
        tokens = TokenIds(*(each.cpu() for each in bert.source.collate(["a", "a a a"])))
        if not bert.reader.read(get_peft_model(bert.model, copy(config)), tokens)[0].requires_grad:
            raise bert.pretrained.refusal("it ignores this kind of prompt")


class PromptedVit(Vit):
    def __init__(self, encoders: Encoders, length: int) -> None:
        pretrained = encoders.source("image")
        if pretrained.config.model_type != "vit":
            raise pretrained.refusal(f"prompts need a vit model, and it is a {pretrained.config.model_type}")
        super().__init__(encoders)
        self.numbers = nn.Buffer(torch.arange(length), persistent=False)
        self.sizes = {"num_virtual_tokens": length, "token_dim": self.width, "num_transformer_submodules": 1}
