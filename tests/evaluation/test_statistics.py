import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmm.evaluation.metrics import measure
from fedmm.evaluation.statistics import Counts, Statistics

ANSWERS = st.tuples(st.integers(0, 4), st.integers(1, 6), st.floats(0.2, 1), st.floats(0.1, 9))


def by_definition(answers):
    def weight(holds):
        return sum(weight for label, prediction, _, weight in answers if holds(label, prediction))

    def f1(own):
        precision_and_recall = weight(lambda _, said: said == own) + weight(lambda label, _: label == own)
        return 2 * weight(lambda label, said: label == said == own) / precision_and_recall

    def miscalibration(low):
        inside = [each for each in answers if low == min(14, int(15 * each[2]))]
        return abs(
            sum(w * sure for *_, sure, w in inside) - sum(w for label, said, _, w in inside if label == said)
        )

    classes = {each for answer in answers for each in answer[:2]}
    return {
        "accuracy": weight(lambda label, said: label == said) / weight(lambda *_: True),
        "macro_f1": sum(map(f1, classes)) / len(classes),
        "calibration_error": sum(map(miscalibration, range(15))) / weight(lambda *_: True),
        "rows": len(answers),
    }


@given(st.lists(st.lists(ANSWERS, min_size=1, max_size=20), min_size=1, max_size=4))
def test_clients_statistics_add_up_to_the_scores_of_all_their_answers(clients):
    total = Statistics()
    for client, answers in enumerate(clients):
        own = Statistics()
        for counts in (own.group("case", ""), own.group("client", str(client))):
            counts.rows = len(answers)
            counts.answer(*map(np.array, zip(*answers, strict=True)))
        total += own
    expected = map(by_definition, [[answer for answers in clients for answer in answers], *clients])
    groups = [total.group("case", ""), *total.groups["client"].values()]
    for scores, own in zip(measure(groups), expected, strict=True):
        assert {name: scores[name] for name in own} == pytest.approx(own, abs=1e-4)


def test_nothing_counted_is_null_and_many_classes_draw_no_warning(recwarn):
    empty, perfect = measure([Counts(), Counts({label: {label: 5} for label in range(100)}, 500)])
    assert empty == dict.fromkeys(perfect) | {"rows": 0}
    assert (perfect["accuracy"], perfect["macro_f1"], perfect["calibration_error"]) == (1, 1, 0)
    assert not recwarn
