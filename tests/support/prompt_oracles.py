"""Pieces of the prompt methods' maths, on the plain CLIP."""

import numpy as np
import torch
from torch.nn.functional import normalize

SCALE = np.exp(3)


def images_of(method, batch):
    return normalize(batch[method.inputs[0]].summary)


def classes_of(plain, method, contexts=None, position="end"):
    contexts = method.context if contexts is None else contexts
    return normalize(plain.class_features(method.names, contexts, position), dim=-1)


def written(plain, method, template):
    return plain.encode(plain.tokenize([template.format(name) for name in method.names]))


def gradients(method, losses):
    method.zero_grad()
    method.backward(losses)
    return {name: value.grad for name, value in method.trained().items()}


def close(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)
