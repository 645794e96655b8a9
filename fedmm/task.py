"""What is to be learned. A simulation, a real site and a reopened run all describe it in this one way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedmm.data.objectives import Objective
from fedmm.data.rows import MODALITIES, Modality
from fedmm.data.sources.base import Subject, template_sets
from fedmm.encoders.catalog import Encoders


@dataclass(frozen=True)
class Task:
    """All that a method may know before training. It holds no rows.

    Attributes:
        class_names: In the order of the logits.
        encoders: The pretrained models, from which a method takes its `inputs`.
        objective: One label a row or several, with any class weights.
        modalities: The inputs to read: those of the method's that the data has.
        metric: The score that the model is selected and reported by.
        templates: The dataset's hand-written prompts, by whose they are.
        subject: What the images show, if the dataset says.
        personalised: Whether each client's own model will be scored.
        row_privacy: Whether the method's sums will get noise, so that it must bound each row's part.
        stand_ins: Whether a paired model may stand in for the rows that a class lacks.
    """

    class_names: Sequence[str]
    encoders: Encoders
    objective: Objective = field(default_factory=Objective)
    modalities: tuple[Modality, ...] = MODALITIES
    metric: str = "accuracy"
    templates: Mapping[str, str] = field(default_factory=template_sets)
    subject: Subject | None = None
    personalised: bool = False
    row_privacy: bool = False
    stand_ins: bool = True
