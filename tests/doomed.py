"""What the soak test's forked runs do. Its imports are all that they would otherwise wait for."""

import diffusers
import torch
import transformers

import fedmm.evaluation.metrics
from fedmm import experiment
from fedmm.config_files import load_config

LAZY = (diffusers.AutoPipelineForText2Image, transformers.BlipForQuestionAnswering, fedmm.evaluation.metrics)


def train(words):
    torch.set_num_threads(1)
    experiment.train(load_config(words))
