"""What an answer went by: each input's part of its lead over the runner-up, and what counted most in it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import fsum
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.data.images.transforms import View
from fedmm.data.rows import Modality, Picture, Row
from fedmm.encoders.windows import split_evenly
from fedmm.evaluation.calibration import Scales, scaled
from fedmm.evaluation.decisions import Decisions, decide
from fedmm.evaluation.inference import Inference
from fedmm.method import FeatureModel, Tensors
from fedmm.method.joined import JoinedFeatures

SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<=[\u3002\uff01\uff1f])|\n")
MOST_WORDS, MOST_PASSAGES = 40, 64  # in one passage, unless a text would then have more


@dataclass(frozen=True)
class Explanation:
    """Why a row got its answer.

    Attributes:
        answer: The class. With several labels a row, the likeliest that is given; or, if none is, "not" and
            the likeliest.
        runner_up: The next likeliest class. With several labels a row, the opposite of `answer`.
        margin: The logarithm of how many times as likely `answer` is. It is `prior` plus all the `evidence`.
        prior: The part that is owed to how common the two are.
        evidence: Each input's part. It is negative if the input speaks for the runner-up, and 0 if missing.
        strongest: For each input of texts or images that the row has, the passage or the image's name that
            goes furthest in the direction of that input's part, when it is read alone.
    """

    answer: str
    runner_up: str
    margin: float
    prior: float
    evidence: Mapping[Modality, float]
    strongest: Mapping[Modality, str]


Explainer = Callable[[Sequence[Row]], list[Explanation]]


@torch.no_grad()
def explain(
    inference: Inference, rows: Sequence[Row], class_names: Sequence[str], scales: Scales
) -> list[Explanation]:
    """By the loaded model, which is a `FeatureModel`. The rows' features must have been prepared."""
    method, objective = inference.method, inference.feed.objective
    assert isinstance(method, FeatureModel)
    batch = inference.feed.fixed_batch(rows)
    features, weights = method.features_in(batch), method.weights_in(batch)
    logits = method.logits_of(features, weights).cpu()
    calibrated = scaled(logits, rows, method.modalities, scales)
    decisions = decide(method, objective, rows, logits, calibrated)
    contrasts, names = _contrasts(calibrated, decisions, class_names)
    contrasts = scaled(contrasts, rows, method.modalities, scales)
    parts = (torch.stack(method.terms(features, weights)).cpu().double() * contrasts).sum(-1)

    strongest: list[dict[Modality, str]] = [{} for _ in rows]
    for place, (key, own) in enumerate(method.features.items(), 1):
        directions = contrasts * parts[place, :, None].sign()
        candidates = [_candidates(inference, own, row) for row in rows]
        best = _best(method, key, features, weights, directions, [[*each.values()] for each in candidates])
        for found, each, number in zip(strongest, candidates, best, strict=True):
            if each:
                found[own.name] = [*each][number]

    inputs = [own.name for own in method.features.values()]
    return [
        Explanation(*pair, fsum([prior, *evidence]), prior, dict(zip(inputs, evidence, strict=True)), found)
        for pair, (prior, *evidence), found in zip(names, (parts.T + 0).tolist(), strongest, strict=True)
    ]


def _contrasts(
    logits: Tensor, decisions: Decisions, names: Sequence[str]
) -> tuple[Tensor, list[tuple[str, str]]]:
    """`[rows, classes]`, whose product with the logits is the margin; and the names of its two sides."""
    contrasts, pairs = torch.zeros_like(logits).double(), []
    for contrast, own, labels in zip(contrasts, logits, decisions.labels(), strict=True):
        if decisions.said.ndim == 1:
            other = int(own.index_fill(0, torch.tensor(labels), -torch.inf).argmax())
            contrast[labels[0]], contrast[other] = 1, -1
            pairs.append((names[labels[0]], names[other]))
        else:
            label = max(labels, key=lambda each: float(own[each])) if labels else int(own.argmax())
            contrast[label], sides = 1 if labels else -1, (names[label], f"not {names[label]}")
            pairs.append(sides if labels else (sides[1], sides[0]))
    return contrasts, pairs


def _candidates(inference: Inference, features: JoinedFeatures, row: Row) -> dict[str, Any]:
    """What the input is made of, as its encoders take it, by how it is shown to the user."""
    value = row.values.get(features.name)
    if isinstance(value, Picture):
        pictures = value.each if features.is_whole else value.each[:1]
        return {each.name: View(each, is_whole=features.is_whole) for each in pictures}
    if not isinstance(value, tuple):
        return {}
    texts = value if features.is_whole else [inference.feed.caption(row, features.name)]
    return {passage: passage for text in texts for passage in passages_of(text)}


def passages_of(text: str) -> list[str]:
    """Its sentences. Long ones are cut, and too many are joined to their neighbours."""
    passages = []
    for sentence in SENTENCE_END.split(text):
        words = sentence.split()
        passages += [" ".join(own) for own in split_evenly(words, MOST_WORDS) if own]
    return [" ".join(own) for own in split_evenly(passages, len(passages) // MOST_PASSAGES + 1) if own]


def _best(
    method: FeatureModel,
    key: str,
    features: Tensors,
    weights: Tensor,
    directions: Tensor,
    candidates: Sequence[Sequence[Any]],
) -> list[int]:
    """For each row, which of its candidates goes furthest in its direction if it is all of that input."""
    owners = [row for row, own in enumerate(candidates) if len(own) > 1 for _ in own]
    if not owners:
        return [0] * len(candidates)
    items = [item for own in candidates if len(own) > 1 for item in own]
    encoded = [normalize(encoder.summaries_now(items)) for encoder in method.features[key].encoders]
    tried = {name: own[owners] for name, own in features.items()} | {key: torch.cat(encoded, 1).to(weights)}
    evidence = method.terms(tried, weights[owners])[1 + [*method.features].index(key)]
    scores = (evidence.cpu().double() * directions[owners]).sum(-1)
    by_row = scores.split([len(own) if len(own) > 1 else 0 for own in candidates])
    return [int(own.argmax()) if len(own) else 0 for own in by_row]
