"""examples.html: the one page that shows rows. Only its owner can read it, and privacy leaves it out."""

from collections.abc import Mapping, Sequence

from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.dataset_table import distinct_names
from fedmm.data.leaks import Note
from fedmm.data.rows import are_usual
from fedmm.data.splits import Splits
from fedmm.evaluation.scenarios import CASES
from fedmm.evaluation.statistics import Mistake
from fedmm.reporting import wording
from fedmm.reporting.gallery import sample_cards, thumbnail
from fedmm.reporting.templating import render


def render_examples(
    config: Config,
    completion: Completion,
    mistakes: Mapping[str, Sequence[Mistake]],
    notes: Sequence[Note] = (),
    splits: Splits | None = None,
) -> str | None:
    """The page, or None under privacy.

    Args:
        config: The run's settings.
        completion: The rows, with their imputed values.
        mistakes: The most confident ones, by the metrics' prefix.
        notes: Findings about the data. Those that are about particular rows are shown.
        splits: The rows before any gap was simulated, for a gallery of imputed values beside the originals.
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
        notes=[note for note in notes if note.rows],
        gallery=sample_cards(splits, completion) if splits else {},
        wording=wording,
    )
