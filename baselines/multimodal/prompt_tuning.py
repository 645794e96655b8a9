"""Prompt tuning (Lester et al., EMNLP 2021): learned tokens join the input of each frozen tower."""

import torch
from peft import PromptEmbedding, PromptTuningConfig
from torch import Tensor

from fedmm.baselines.multimodal.adapters import Prompted, PromptedVit
from fedmm.baselines.multimodal.towers import FineTuned, Tower
from fedmm.encoders.catalog import Encoders


class VitWithTokens(PromptedVit):
    def __init__(self, encoders: Encoders, length: int) -> None:
        super().__init__(encoders, length)
        self.prompt = PromptEmbedding(PromptTuningConfig(**self.sizes), None)

    def encode(self, pixels: Tensor) -> Tensor:
        prompt = self.prompt(self.numbers).expand(len(pixels), -1, -1)
        tokens = torch.cat([self.model.embeddings(pixels), prompt], dim=1)
        for layer in self.model.layers:
            tokens = layer(tokens)
        return self.model.layernorm(tokens[:, 0])


class PromptTuning(Prompted):
    class Options(Prompted.Options, FineTuned.Options):
        pass

    peft_config = PromptTuningConfig

    def adapted_vit(self, encoders: Encoders) -> Tower:
        return VitWithTokens(encoders, self.options.length).checkpointing(self.options)

    def adapted_bert(self, encoders: Encoders) -> Tower:
        return super().adapted_bert(encoders).checkpointing(self.options)
