"""What the soak test's forked runs do. Its imports are all that they would otherwise wait for."""

import os

import diffusers
import torch
import transformers

import fedmm.evaluation.metrics
from fedmm import experiment
from fedmm.config.files import load_config

LAZY = (diffusers.AutoPipelineForText2Image, transformers.BlipForQuestionAnswering, fedmm.evaluation.metrics)


IMPORTER = os.getpid()


def train(words):
    assert os.getpid() != IMPORTER, "the kills would land in the imports"
    torch.set_num_threads(1)
    experiment.train(load_config(words))
