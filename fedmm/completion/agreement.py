"""How well each fill agrees with the modality it was made for, by a CLIP or SigLIP model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from torch.nn.functional import cosine_similarity

from fedmm.completion.outcomes import FILLED, Completion
from fedmm.data.images.transforms import View
from fedmm.data.rows import MODALITIES, Row
from fedmm.encoders.clip.loading import find_backbone
from fedmm.encoders.clip.paired import PairedImages, PairedTexts
from fedmm.options import ModelName, Section
from fedmm.utils.hashing import derive_seed
from fedmm.utils.processes import Processes

REAL_PAIRS = 256


class AgreementSettings(Section):
    model: ModelName | None = Field(None, description="As `encoders.clip`; if unset, nothing is scored.")
    threshold: float | None = Field(None, ge=-1, le=1, description="Fills of a lower cosine are rejected.")

    @model_validator(mode="after")
    def _threshold_needs_a_model(self) -> Self:
        if self.threshold is not None and self.model is None:
            raise ValueError("a threshold needs a model to score with. Set completion.agreement.model.")
        return self


class Judge:
    def __init__(
        self, model: str, threshold: float | None, cache_dir: Path | None, processes: Processes
    ) -> None:
        self.source, self.threshold = find_backbone(model, "completion.agreement.model"), threshold
        self.images = PairedImages(self.source, cache_dir, processes)
        self.texts = PairedTexts(self.source, cache_dir, processes)

    def review(self, completion: Completion) -> Completion:
        """Score the fills beside real training pairs, and reject those under the threshold.

        Rejection leaves the store alone, so another threshold costs no generation.
        """
        outcomes, (filled, real) = dict(completion.outcomes), _judged_rows(completion)
        scores = self.score([*filled, *real])
        for row in filled:
            if self.threshold is not None and scores[row.id] < self.threshold:
                outcomes[row.id] = replace(outcomes[row.id], status="rejected")
        groups = {"real": real} | {m: [row for row in filled if m in row.imputed] for m in MODALITIES}
        agreement = {
            "model": self.source.name,
            "threshold": self.threshold,
            **{name: _spread([scores[row.id] for row in rows]) for name, rows in groups.items()},
        }
        return replace(completion, outcomes=outcomes, scores=scores, agreement=agreement)

    def inputs(self, completion: Completion) -> dict[Any, Sequence[Any]]:
        """What each tower will read for a `review`."""
        rows = [row for group in _judged_rows(completion) for row in group]
        return {self.images: [View(row.picture) for row in rows], self.texts: [row.texts[0] for row in rows]}

    def score(self, rows: Sequence[Row]) -> dict[str, float]:
        """The cosine between each row's picture and its first text."""
        self.images.prepare(View(row.picture) for row in rows)
        self.texts.prepare(row.texts[0] for row in rows)
        scores = {
            row.id: cosine_similarity(
                self.images.lookup(View(row.picture)), self.texts.lookup(row.texts[0])
            ).item()
            for row in rows
        }
        self.images.forget()
        self.texts.forget()
        return scores


def _judged_rows(completion: Completion) -> tuple[list[Row], list[Row]]:
    """The filled rows, and some real pairs to hold them against."""
    ids = {row_id for row_id, outcome in completion.outcomes.items() if outcome.status in FILLED}
    complete = [row for row in completion.before.train if not row.gaps()]
    return (
        [row for *_, row in completion.after.located_rows() if row.id in ids],
        sorted(complete, key=lambda row: derive_seed("agreement", row.id))[:REAL_PAIRS],
    )


def _spread(scores: Sequence[float]) -> dict[str, Any] | None:
    if not scores:
        return None
    low, high = np.quantile(scores, [0.05, 0.95]).tolist()
    return {"rows": len(scores), "mean": float(np.mean(scores)), "p05": low, "p95": high}
