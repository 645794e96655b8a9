"""Linear discriminants on frozen features, fitted in one round from sums that add up across clients.

Each modality has its own, from the rows that have it. Compare Fed3R (ICML 2024) and GDA for CLIP (ICLR 2024).
"""

from collections import defaultdict
from dataclasses import fields
from math import prod
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.baselines.multimodal.calibration import OCTAVES, STRENGTHS, best_multiples, tune
from fedmm.baselines.multimodal.discriminant import ENOUGH, Discriminant, Gaussians, Moments
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.gaussian_private import PrivateGaussian
from fedmm.encoders.clip.text import from_template
from fedmm.encoders.inputs import Batch
from fedmm.method import ClosedFormMethod, LocalWork, RoundContext, SentSums, Shapes, Tensors
from fedmm.task import Task

OVERLAP = 0.8  # what a modality's evidence is worth beside the other's, until paired rows say more


class Head(nn.Module):
    """One modality's discriminant."""

    def __init__(self, classes: int, width: int, zero_shot: Tensor | None) -> None:
        super().__init__()
        shapes = [(classes, width), (classes,), (classes, width), (classes,), (3,)]
        for name, shape in zip(Discriminant._fields, shapes, strict=True):
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))
        # Its logit scales: alone, beside the other modality, and of the zero-shot logits. Stored models
        # have them under this name.
        self.trust = nn.Parameter(torch.zeros(3))
        self.zero_shot = zero_shot  # their weights

    @property
    def discriminant(self) -> Discriminant:
        return Discriminant(*map(self.get_parameter, Discriminant._fields))

    def evidence(self, features: Tensor, logits: Tensor, multiple: Tensor, prior: Tensor) -> Tensor:
        """What it adds to the log-prior. A class that it does not know keeps its prior or zero-shot share."""
        start = prior
        if self.zero_shot is not None:
            named = features @ self.zero_shot.T
            start, logits = named.log_softmax(-1), logits + self.trust[2] * named
        is_known, never = self.discriminant.counts > 0, -1e30
        among_known = (multiple * logits + prior).where(is_known, never).log_softmax(-1)
        known_share = start.where(is_known, never).logsumexp(-1, keepdim=True)
        return (among_known + known_share).where(is_known, start) - prior


class Gaussian(ClosedFormMethod):
    class Options(ClosedFormMethod.Options):
        calibration: Literal["rows", "sums", "none"] = Field(
            "rows", description="`rows` takes a second, small reply from each client."
        )
        shrinkage: float | None = Field(None, gt=0, le=1, description="Of the covariance; chosen if unset.")
        priors: Literal["counts", "equal"] = Field("counts", description="Of the classes.")
        zero_shot: bool = Field(False, description="Read `encoders.clip`, and add its zero-shot logits.")

    options: Options
    follows_objective = True
    sent_sums = SentSums(
        "each class's count and sum of features, the features' summed products, and summed losses",
        by_class=True,
    )
    in_one_exchange: ClassVar[dict[str, Any]] = {"calibration": "sums"}

    @classmethod
    def for_task(cls, task: Task) -> type[ClosedFormMethod]:
        if task.row_privacy:
            return PrivateGaussian
        return MultiLabelGaussian if task.objective.is_multi_label else cls

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.inputs, self.heads = [], dict[str, Head]()
        for modality in task.modalities:
            is_clip = options.zero_shot and modality == "image"
            encoder = task.encoders.clip_features() if is_clip else task.encoders.summaries(modality)
            self.inputs.append(encoder)
            self.heads[modality] = Head(
                len(task.class_names), encoder.width, _zero_shot(task) if is_clip else None
            )
            self.add_module(modality, self.heads[modality])
        self.prior = nn.Parameter(torch.zeros(len(task.class_names)))  # its logarithm
        self.uses_counts = options.priors == "counts" and task.objective.weights is None
        self.exchanges = 2 if options.calibration == "rows" else 1

    def forward(self, batch: Batch) -> Tensor:
        prior, features = self.prior.log_softmax(0), self._features(batch)
        is_paired, logits = (batch.has_image & batch.has_text)[:, None] & (len(features) > 1), prior
        with torch.autocast(prior.device.type, enabled=False):
            for modality, own in features.items():
                head = self.heads[modality]
                multiple = torch.where(is_paired, head.trust[1], head.trust[0])
                evidence = head.evidence(own, head.discriminant.logits(own), multiple, prior)
                logits = logits + evidence * batch.present[modality][:, None]
        return logits

    def _features(self, batch: Batch) -> dict[Any, Tensor]:
        return {source.modality: normalize(batch[source].summary, dim=-1) for source in self.inputs}

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        sent: dict[str, Any] = defaultdict(int)
        if work.context.exchange:
            for batch in work.batches():
                for name, losses in self._left_out_losses(batch).items():
                    sent[name] += losses.cpu().double().sum(-1)
            return dict(sent)
        classes = len(self.prior)
        for source in self.inputs:
            for features, owners, labels in work.variants(source):
                moments = Moments.of(normalize(features.summary.cpu().double()), owners, labels, classes)
                for name, value in vars(moments).items():
                    sent[f"{source.modality}/{name}"] += value
        return {**sent, "rows": torch.bincount(torch.tensor(work.labels), minlength=classes)}

    def _left_out_losses(self, batch: Batch) -> Tensors:
        """For each pattern of gaps, the loss of each row that can show it, at each multiple of the logits."""
        prior, labels, evidence, usable = self.prior.log_softmax(0), batch.labels, {}, {}
        multiples = 2 ** OCTAVES.to(prior)[:, None, None]
        for modality, features in self._features(batch).items():
            head = self.heads[modality]
            evidence[modality] = head.evidence(
                features, head.discriminant.left_out(features, labels), multiples, prior
            )
            usable[modality] = batch.present[modality] & (head.discriminant.counts[labels] > ENOUGH)

        def losses(evidence: Tensor, rows: Tensor) -> Tensor:
            logits = prior + evidence
            return (logits.logsumexp(-1) - logits[..., torch.arange(len(labels)), labels]).where(rows, 0)

        found = {modality: losses(own, usable[modality]) for modality, own in evidence.items()}
        if len(found) > 1:
            paired = usable["image"] & usable["text"]
            found["both"] = torch.stack([losses(own + evidence["text"], paired) for own in evidence["image"]])
        return found

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        if context.exchange:
            axes = dict.fromkeys(self.heads, 1) | ({"both": 2} if len(self.heads) > 1 else {})
            return {name: (len(OCTAVES),) * count for name, count in axes.items()}
        return {"rows": (len(self.prior),)} | {
            f"{modality}/{name}": shape
            for modality, head in self.heads.items()
            for name, shape in Moments.shapes(*head.discriminant.weight.shape).items()
        }

    def values_returned(self, received: int) -> int:
        sums = sum(
            prod(shape)
            for head in self.heads.values()
            for shape in Moments.shapes(*head.discriminant.weight.shape).values()
        )
        losses = (1 + len(OCTAVES)) ** len(self.heads) - 1
        return len(self.prior) + sums + (self.exchanges - 1) * losses

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        sums = {name: value.cpu() for name, value in sums.items()}
        if context.exchange:
            return self._calibrated(model, sums) | self._without_statistics(model)
        rows = sums["rows"] + 1 if self.uses_counts else torch.ones_like(sums["rows"])
        fitted = {"prior": (rows / rows.sum()).log()}
        for modality, head in self.heads.items():
            if sums[f"{modality}/counts"].any():
                moments = Moments(*(sums[f"{modality}/{field.name}"] for field in fields(Moments)))
                fitted |= {f"{modality}.{name}": value for name, value in self._fit(moments, head).items()}
        return fitted if self.exchanges > 1 else fitted | self._without_statistics(model | fitted)

    def _without_statistics(self, model: Tensors) -> Tensors:
        """Only the second exchange needs the classes' means and counts, which could give rows away.

        A finished model keeps no more of them than which classes each head knows.
        """
        blanked = {}
        for modality in self.heads:
            blanked[f"{modality}.counts"] = (model[f"{modality}.counts"] > 0).float()
            for name in (f"{modality}.means", f"{modality}.influence"):
                blanked[name] = torch.zeros_like(model[name])
        return blanked

    def _fit(self, moments: Moments, head: Head) -> Tensors:
        gaussians, shrinkage = Gaussians(moments), self.options.shrinkage
        given = shrinkage and max(gaussians.freedom, 1) * shrinkage / max(1 - shrinkage, 1e-12)
        strength, scale, named, paired = given or gaussians.width, 1.0, 1.0, 1.0
        if self.options.calibration != "none":
            strengths = [given] if given else [gaussians.width * each for each in STRENGTHS]
            zero_shot = None if head.zero_shot is None else head.zero_shot.cpu().double()
            (strength, scale, named), paired = tune(gaussians, strengths, zero_shot), OVERLAP
        return gaussians.discriminant(strength, scale)._asdict() | {"trust": torch.tensor([1, paired, named])}

    def _calibrated(self, model: Tensors, losses: Tensors) -> Tensors:
        alone = torch.cat([best_multiples(losses[modality], torch.ones(1)) for modality in self.heads])
        paired = best_multiples(losses["both"], OVERLAP * alone) if "both" in losses else alone
        return {
            f"{modality}.trust": torch.tensor([*multiples, model[f"{modality}.trust"][2].item()])
            for modality, *multiples in zip(self.heads, alone, paired, strict=True)
        }


def _zero_shot(task: Task) -> Tensor:
    clip, names = task.encoders.clip, [name.replace("_", " ") for name in task.class_names]
    return clip.scale * normalize(from_template(clip.text, names, task.templates["coop"]).plain(), dim=-1)
