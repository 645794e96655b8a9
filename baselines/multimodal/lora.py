"""LoRA (Hu et al., ICLR 2022): low-rank changes to the attention's queries and values.

The two factors of a change are averaged separately, which is not the mean of the clients' changes.
"""

from typing import Any, Literal, Self, TypeVar

from peft import LoraConfig, inject_adapter_in_model
from pydantic import Field, model_validator

from fedmm.baselines.multimodal.adapters import Adapted
from fedmm.baselines.multimodal.towers import Bert, FineTuned, Tower, Vit
from fedmm.baselines.multimodal.vilt import Vilt
from fedmm.encoders.catalog import Encoders
from fedmm.options import Size

# As the architectures name them. The last three also hold the keys.
TARGETS = [
    *("query", "value", "q_proj", "v_proj", "q_lin", "v_lin", "query_proj", "value_proj", "q", "v"),
    *("qkv", "Wqkv", "c_attn"),
]
Encoder = TypeVar("Encoder", Tower, Vilt)


class Lora(Adapted):
    class Options(Adapted.Options, FineTuned.Options):
        backbone: Literal["vit_bert", "vilt"] = Field("vit_bert", description="Which encoders are adapted.")
        rank: Size = Field(8, description="Of each change.")
        alpha: float = Field(16.0, gt=0, description="The change is scaled by alpha / rank.")

        @model_validator(mode="after")
        def _vilt_is_one_tower(self) -> Self:
            if self.backbone == "vilt" and self.towers != "both":
                raise ValueError("ViLT reads both modalities in one tower. Leave method.towers out.")
            return self

    options: Options

    def build_encoders(self, encoders: Encoders) -> dict[str, Any]:
        if self.options.backbone == "vit_bert":
            return super().build_encoders(encoders)
        return {"vilt": self.with_adapters(Vilt(encoders, self.options.gradient_checkpointing))}

    def adapted_vit(self, encoders: Encoders) -> Tower:
        return self.with_adapters(Vit(encoders).checkpointing(self.options))

    def adapted_bert(self, encoders: Encoders) -> Tower:
        return self.with_adapters(Bert(encoders).checkpointing(self.options))

    def with_adapters(self, encoder: Encoder) -> Encoder:
        if not any(name.rpartition(".")[2] in TARGETS for name, _ in encoder.model.named_modules()):
            raise encoder.pretrained.refusal("it has no attention queries and values to adapt")
        config = LoraConfig(r=self.options.rank, lora_alpha=self.options.alpha, target_modules=TARGETS)
        inject_adapter_in_model(config, encoder.model)
        return encoder
