"""Linear discriminants on frozen features, fitted in one round from sums that add up across clients.

Each modality has its own, from the rows that have it. Compare Fed3R (ICML 2024) and GDA for CLIP (ICLR 2024).

With n rows, C classes, width d, the covariance S within classes, and a shrinkage k of 1, 4 or 16:

    S' = (1 - s) S + s (tr S / d) I,  where s = k d / (n - C + k d)
    logit_c = log prior_c + the sum over present modalities of t (mu_c . S'^-1 x - mu_c . S'^-1 mu_c / 2)
"""

from collections import defaultdict
from math import prod
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.baselines.multimodal import familiarity
from fedmm.baselines.multimodal.calibration import OCTAVES, best_multiples
from fedmm.baselines.multimodal.cuts import Cuts
from fedmm.baselines.multimodal.discriminant import ENOUGH, Moments
from fedmm.baselines.multimodal.gaussian_heads import OVERLAP, Head, MixedHead
from fedmm.baselines.multimodal.gaussian_multi_label import MultiLabelGaussian
from fedmm.baselines.multimodal.gaussian_private import PrivateGaussian
from fedmm.baselines.multimodal.groups import Fellows, batches_with_fellows
from fedmm.baselines.multimodal.multi_label_records import MultiLabelRecordGaussian
from fedmm.baselines.multimodal.private_records import PrivateRecordGaussian
from fedmm.baselines.multimodal.stand_ins import StandIns
from fedmm.data.rows import Modality
from fedmm.encoders.clip.text import from_template
from fedmm.encoders.inputs import Batch
from fedmm.method import (
    ByInput,
    ClosedFormMethod,
    FeatureModel,
    LocalWork,
    RoundContext,
    SentSums,
    Shapes,
    Tensors,
)
from fedmm.method.joined import JoinedFeatures, features_for, inputs_of
from fedmm.method.tensors import prefixed, read_from, under, write_to
from fedmm.task import Task
from fedmm.utils.errors import UserError

OWN_LOSSES = "losses/"  # begins the names of those that go with the first reply


class Gaussian(FeatureModel, ClosedFormMethod):
    class Options(ClosedFormMethod.Options):
        calibration: Literal["rows", "own_rows", "sums", "none"] = Field(
            "rows", description="`rows` takes a second, small reply; `own_rows` sends it with the first."
        )
        shrinkage: float | None = Field(None, gt=0, le=1, description="Of the covariance; chosen if unset.")
        priors: Literal["counts", "equal"] = Field("counts", description="Of the classes.")
        cuts: Cuts = "fitted"
        zero_shot: bool = Field(False, description="Read `encoders.clip`, and add its zero-shot logits.")

    options: Options
    follows_objective = True
    reads_records = True
    counts_copies_once = True  # or it would take them for independent evidence, and shrink too little
    sent_sums = SentSums(
        "each class's count and sum of features, the features' summed products, and summed losses",
        by_class=True,
    )
    sums_by_class: ClassVar[tuple[str, ...]] = ("rows", "/counts", "/sums")
    in_one_exchange: ClassVar[dict[str, Any]] = {"calibration": "own_rows"}

    @classmethod
    def for_task(cls, task: Task) -> type[ClosedFormMethod]:
        if task.row_privacy:
            return PrivateRecordGaussian if task.has_records else PrivateGaussian
        if task.objective.is_multi_label:
            return MultiLabelRecordGaussian if task.has_records else MultiLabelGaussian
        if task.has_records:
            from fedmm.baselines.multimodal.gaussian_records import RecordGaussian  # which builds on this

            return RecordGaussian
        return cls

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        classes = len(task.class_names)
        self.features = features_for(task) if not options.zero_shot else _features_with_clip(task)
        self.inputs = inputs_of(self.features)
        self.stand_ins = StandIns(task, self.features)
        self.stands_in_for = self.stand_ins.modalities

        self.heads: dict[Modality, Head] = {}
        for modality, features in self.features.items():
            if len(features.encoders) > 1 or features.name in self.stands_in_for:
                self.heads[modality] = MixedHead(options, classes, features)
            else:
                zero_shot = _zero_shot(task) if options.zero_shot and modality == "image" else None
                self.heads[modality] = Head(options, classes, features, zero_shot)
            self.add_module(modality, self.heads[modality])
        self.prior = nn.Parameter(torch.zeros(len(task.class_names)))  # its logarithm
        # Balanced class weights amount to equal priors.
        self.uses_counts = options.priors == "counts" and task.objective.weights is None
        self.exchanges = 2 if options.calibration == "rows" else 1
        self.add_familiarity()

    def terms(self, features: ByInput, weights: Tensor) -> list[Tensor]:
        prior, is_paired = self.prior.log_softmax(0), weights.sum(1, keepdim=True) > 1
        terms = [prior.expand(len(weights), -1)]
        for place, (modality, head) in enumerate(self.heads.items()):
            multiple = torch.where(is_paired, head.trust[1], head.trust[0])
            terms.append(weights[:, place, None] * head.evidence(features[modality], multiple, prior))
        return terms

    @torch.no_grad()
    def client_update(self, work: LocalWork) -> Tensors:
        if work.context.exchange:
            return self._summed_losses(work)
        sent: dict[str, Any] = defaultdict(int)
        classes = len(self.prior)
        for modality, features in self.features.items():
            for values, owners, labels in features.variants(work):
                for name, value in vars(Moments.of(values, owners, labels, classes, features.blocks)).items():
                    sent[f"{modality}/{name}"] += value
        sums = {**sent, "rows": torch.bincount(torch.tensor(work.labels), minlength=classes)}
        if self.options.calibration == "own_rows":
            sums |= prefixed(OWN_LOSSES, self._own_models_losses(work, sums))
        return sums

    def _own_models_losses(self, work: LocalWork, sums: Tensors) -> Tensors:
        """The client's own model is too sure by about as much as the shared one will be."""
        given = read_from(self, self.trained())
        zeros = {name: torch.zeros(shape).double() for name, shape in self._moment_shapes().items()}
        write_to(self, given | self._fitted(zeros | {name: own.cpu().double() for name, own in sums.items()}))
        losses = self._summed_losses(work)
        write_to(self, given)
        return losses

    def _summed_losses(self, work: LocalWork) -> Tensors:
        sent: dict[str, Any] = defaultdict(int)
        for batch, fellows in batches_with_fellows(work, self.features):
            for name, sums in self._left_out_sums(batch, fellows).items():
                sent[name] += sums
        return dict(sent)

    def _left_out_sums(self, batch: Batch, fellows: dict[Modality, Fellows]) -> Tensors:
        """For each pattern of gaps, the loss of the rows that can show it, at each multiple of the logits."""
        (evidence, usable), labels = self._left_out_evidence(batch, fellows), batch.labels
        found = {modality: self._losses(own, usable[modality], labels) for modality, own in evidence.items()}
        if len(found) > 1:
            paired = usable["image"] & usable["text"]
            found["both"] = torch.stack(
                [self._losses(own + evidence["text"], paired, labels) for own in evidence["image"]]
            )
        return found

    def _left_out_evidence(self, batch: Batch, fellows: dict[Modality, Fellows]) -> tuple[Tensors, Tensors]:
        """For each input, its `[multiples, rows, classes]`; and for which rows that can be had."""
        prior, labels, evidence, usable = self.prior.log_softmax(0), batch.labels, {}, {}
        multiples = 2 ** OCTAVES.to(prior)[:, None, None]
        for modality, features in self.features_in(batch).items():
            head = self.heads[modality]
            counts = head.discriminant.counts[labels]
            if modality in fellows:
                evidence[modality] = head.evidence_without(
                    fellows[modality], features, labels, multiples, prior
                )
                counts = counts - (fellows[modality].sizes[:, 0] - 1)
            else:
                evidence[modality] = head.left_out_evidence(features, labels, multiples, prior)
            usable[modality] = self.features[modality].present(batch) & (counts > ENOUGH)
        return evidence, usable

    def _losses(self, evidence: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
        logits = self.prior.log_softmax(0) + evidence
        losses = logits.logsumexp(-1) - logits[..., torch.arange(len(labels)), labels]
        return losses.where(rows, 0).cpu().double().sum(-1)

    def sum_shapes(self, model: Tensors, context: RoundContext) -> Shapes:
        return self._loss_shapes() if context.exchange else self._first_shapes()

    def _first_shapes(self) -> Shapes:
        has_losses = self.options.calibration == "own_rows"
        return self._moment_shapes() | prefixed(OWN_LOSSES, self._loss_shapes() if has_losses else {})

    def _loss_shapes(self) -> Shapes:
        axes: dict[str, int] = dict.fromkeys(self.heads, 1) | ({"both": 2} if len(self.heads) > 1 else {})
        return {name: (len(OCTAVES),) * count for name, count in axes.items()}

    def _moment_shapes(self) -> Shapes:
        classes, shapes = len(self.prior), Shapes()
        for modality, features in self.features.items():
            shapes |= prefixed(f"{modality}/", Moments.shapes(classes, features.width, len(features.blocks)))
        return {"rows": (classes,)} | shapes

    def values_returned(self, received: int) -> int:
        second = self._loss_shapes() if self.exchanges > 1 else {}
        return sum(map(prod, [*self._first_shapes().values(), *second.values()]))

    def server_update(self, model: Tensors, sums: Tensors, context: RoundContext) -> Tensors:
        sums = {name: value.cpu() for name, value in sums.items()}
        if context.exchange:
            return self._calibrated(model, sums) | self._finished(model)
        fitted = self._fitted(sums) | self._familiarity_from(sums)
        if self.exchanges > 1:
            return fitted
        whole = {name: fitted.get(name, value).to(value) for name, value in model.items()}
        losses = under(OWN_LOSSES, sums)
        if any(own.any() for own in losses.values()):
            fitted |= self._calibrated(whole, losses)
        return fitted | self._finished(whole)

    def _fitted(self, sums: Tensors) -> Tensors:
        rows = sums["rows"] + 1 if self.uses_counts else torch.ones_like(sums["rows"])
        fitted = {"prior": (rows / rows.sum()).log()}
        class_sums = {modality: sums[f"{modality}/sums"] for modality in self.heads}
        for modality, head in self.heads.items():
            moments, stand_ins = (
                Moments(**under(f"{modality}/", sums)),
                self.stand_ins.weights(modality, class_sums),
            )
            fitted |= prefixed(f"{modality}.", head.fit(moments, stand_ins, fitted["prior"]))
        return fitted

    def _familiarity_from(self, sums: Tensors) -> Tensors:
        fitted = {}
        for key in self.familiarity:
            own = Moments(**under(f"{key}/", sums))
            fitted[f"familiarity.{key}"] = familiarity.from_sums(
                own.counts.sum().item(), own.sums.sum(0), own.products, self.features[key].blocks
            )
        return fitted

    def _finished(self, model: Tensors) -> Tensors:
        changed: Tensors = {}
        for modality, head in self.heads.items():
            changed |= prefixed(f"{modality}.", head.finished(under(f"{modality}.", model)))
        return changed

    def lacking_classes(self, model: Tensors) -> dict[Modality, list[int]]:
        known = {each: model[f"{each}.counts"] > 0 for each in self.heads if f"{each}.counts" in model}
        lacking = {}
        for modality, own in known.items():
            without = torch.stack([*known.values()]).any(0) & ~own  # a class with no rows at all is not one
            if own.any() and without.any():
                lacking[modality] = without.nonzero()[:, 0].tolist()
        return lacking

    def _calibrated(self, model: Tensors, losses: Tensors) -> Tensors:
        alone = torch.cat([best_multiples(losses[modality], torch.ones(1)) for modality in self.heads])
        paired = best_multiples(losses["both"], OVERLAP * alone) if "both" in losses else alone
        return {
            f"{modality}.trust": torch.tensor([*multiples, model[f"{modality}.trust"][2].item()])
            for modality, *multiples in zip(self.heads, alone, paired, strict=True)
        }


def _features_with_clip(task: Task) -> dict[Modality, JoinedFeatures]:
    if task.has_records:
        raise UserError(
            "method.zero_shot needs one image a row and no other columns but a text. Leave it out."
        )
    clip = {"image": [task.encoders.clip_features()]} if "image" in task.modalities else {}
    return {name: JoinedFeatures.for_input(name, task, clip.get(name, ())) for name in task.modalities}


def _zero_shot(task: Task) -> Tensor:
    clip, names = task.encoders.clip, [name.replace("_", " ") for name in task.class_names]
    return clip.scale * normalize(from_template(clip.text, names, task.templates["coop"]).plain(), dim=-1)
