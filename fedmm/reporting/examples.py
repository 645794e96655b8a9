"""examples.html: the one page that shows rows. Only its owner can read it, and privacy leaves it out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.dataset_table import distinct_names
from fedmm.data.leaks import Note
from fedmm.data.rows import Picture, Row, are_usual
from fedmm.data.splits import Splits
from fedmm.evaluation.explanation import Explainer, Explanation
from fedmm.evaluation.scenarios import CASES
from fedmm.evaluation.statistics import Mistake
from fedmm.reporting import wording
from fedmm.reporting.gallery import sample_cards, thumbnail
from fedmm.reporting.templating import render


class Part(NamedTuple):
    """Of a margin. What counted most is shown only if the input has anything else."""

    name: str
    evidence: float
    passage: str | None = None
    picture: str | None = None  # a data URL


def render_examples(
    config: Config,
    completion: Completion,
    mistakes: Mapping[str, Sequence[Mistake]],
    notes: Sequence[Note] = (),
    splits: Splits | None = None,
    explainer: Explainer | None = None,
) -> str | None:
    """The page, or None under privacy.

    Args:
        config: The run's settings.
        completion: The rows, with their imputed values.
        mistakes: The most confident ones, by the metrics' prefix.
        notes: Findings about the data. Those that are about particular rows are shown.
        splits: The rows before any gap was simulated, for a gallery of imputed values beside the originals.
        explainer: With the model that made the mistakes, if it can say what they went by.
    """
    if config.privacy.is_on:
        return None
    inputs = [*completion.after.test[0].inputs] if completion.after.test else []
    # A record's many cases would repeat its mistakes.
    titles = CASES if are_usual(inputs) else {"": CASES[""]}
    cases: dict[str, Sequence[Mistake]] = {}
    for prefix, case in titles.items():
        if mistakes.get(prefix) and mistakes[prefix] not in cases.values():
            cases[case] = mistakes[prefix]
    shown = {mistake.id for own in cases.values() for mistake in own if mistake.image}
    return render(
        "examples.html.jinja",
        method=config.method.name,
        is_scored=bool(mistakes),
        cases=cases,
        classes=distinct_names(completion.after.class_names),
        pictures={row.id: thumbnail(row.pictures[0]) for row in completion.after.test if row.id in shown},
        reasons=_reasons(completion.after.test, cases, explainer) if explainer else {},
        notes=[note for note in notes if note.rows],
        gallery=sample_cards(splits, completion) if splits else {},
        wording=wording,
    )


def _reasons(
    test: Sequence[Row], cases: Mapping[str, Sequence[Mistake]], explainer: Explainer
) -> dict[tuple[str, str], tuple[Explanation, list[Part]]]:
    """By the case's title and the row's id."""
    by_id = {row.id: row for row in test}
    shown = {(case, each.id): _as_shown(by_id[each.id], each) for case, own in cases.items() for each in own}
    explanations = explainer([*shown.values()]) if shown else []
    return {key: (own, _parts(row, own)) for (key, row), own in zip(shown.items(), explanations, strict=True)}


def _as_shown(row: Row, mistake: Mistake) -> Row:
    """A case may have masked one of the usual inputs."""
    for name, quoted in (("image", mistake.image), ("text", mistake.text)):
        if quoted is None and not row.is_record:
            row = row.without(name)
    return row


def _parts(row: Row, explanation: Explanation) -> list[Part]:
    parts = []
    for name, evidence in explanation.evidence.items():
        value, strongest = row.values.get(name), explanation.strongest.get(name)
        if isinstance(value, Picture) and (row.is_record or len(value.each) > 1):
            picture = next(each for each in value.each if each.name == strongest)
            parts.append(Part(name, evidence, picture=thumbnail(picture)))
        elif isinstance(value, tuple) and " ".join(" ".join(value).split()) != strongest:
            parts.append(Part(name, evidence, passage=strongest))
        elif value is not None:
            parts.append(Part(name, evidence))
    return sorted([*parts, Part("prior", explanation.prior)], key=lambda part: -abs(part.evidence))
