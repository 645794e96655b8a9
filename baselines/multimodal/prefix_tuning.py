"""Prefix tuning (Li and Liang, ACL 2021): learned keys and values in every layer of each frozen tower.

There is no gradient checkpointing: under it, transformers drops the cache that carries BERT's prefix.
"""

from peft import PrefixEncoder, PrefixTuningConfig
from torch import Tensor

from fedmm.baselines.multimodal.adapters import Prompted, PromptedVit
from fedmm.baselines.multimodal.towers import Tower
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.layers import vit_layer


class VitWithPrefix(PromptedVit):
    def __init__(self, encoders: Encoders, length: int) -> None:
        super().__init__(encoders, length)
        self.prefix = PrefixEncoder(PrefixTuningConfig(**self.sizes, num_layers=len(self.model.layers)))

    def encode(self, pixels: Tensor) -> Tensor:
        pieces = self.prefix(self.numbers).expand(len(pixels), -1, -1).split(self.width, dim=-1)
        tokens = self.model.embeddings(pixels)
        for layer, keys, values in zip(self.model.layers, pieces[::2], pieces[1::2], strict=True):
            tokens = vit_layer(layer)(tokens, prefix=(keys, values))
        return self.model.layernorm(tokens[:, 0])


class PrefixTuning(Prompted):
    peft_config = PrefixTuningConfig

    def adapted_vit(self, encoders: Encoders) -> Tower:
        return VitWithPrefix(encoders, self.options.length)
