"""What is to be learned. A simulation, a real site and a reopened run all describe it in this one way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedmm.data.fields import Fields
from fedmm.data.objectives import Objective
from fedmm.data.rows import MODALITIES, USUAL_INPUTS, Inputs, Modality, are_usual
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
        kinds: Of those inputs, and perhaps of others.
        fields: The range or the categories of each input that is a field.
        metric: The score that the model is selected and reported by.
        templates: The dataset's hand-written prompts, by whose they are.
        subject: What the images show, if the dataset says.
        personalised: Whether each client's own model will be scored.
        row_privacy: Whether the method's sums will get noise, so that it must bound each row's part.
        stand_ins: Whether a paired model may stand in for the rows that a class lacks.
        fits_cuts: Whether a method that takes steps may send sums, to fit a cut for each of several labels.
        fits_familiarity: Whether such a method may send sums, to learn which rows are unlike its own.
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
    kinds: Inputs = field(default_factory=lambda: USUAL_INPUTS)
    fields: Fields = field(default_factory=dict)
    fits_cuts: bool = True
    fits_familiarity: bool = False

    @property
    def inputs(self) -> Inputs:
        """The kinds of its `modalities` alone."""
        return {name: self.kinds[name] for name in self.modalities}

    @property
    def has_records(self) -> bool:
        """Whether it has other inputs than one image and one text."""
        return not are_usual(self.modalities)
