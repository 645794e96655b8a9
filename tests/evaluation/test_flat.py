"""The sum of the sites' vectors, against the sum of their statistics."""

import pytest
import torch
from scored import MadeUp, leaves

from fedmm.evaluation.flat import FlatStatistics
from fedmm.evaluation.personalised import Personalised
from fedmm.evaluation.scenarios import Global
from fedmm.evaluation.statistics import MOST_PAIRED, Request, Statistics
from fedmm.runtimes.vetting import flaw_of_statistics

TASKS = [(2, False), (7, False), (128, False), (129, False), (3, True), (129, True)]


def summed(sites, request):
    flat = FlatStatistics(sites.objective.classes, sites.objective.is_multi_label, request)
    vectors = [flat.flatten(reply) for reply in sites.replies(request)]
    assert {(each.shape, each.dtype) for each in vectors} == {((flat.size,), torch.float64)}
    return flat.restore(sum((each * 2**32).round() for each in vectors) / 2**32)


def pooled(record, classes):
    """What is left of it without any one site's figures."""
    record |= dict.fromkeys(("by_client", "by_site"))
    for own in record.get("by_pattern", {}).values() if classes > MOST_PAIRED else ():
        own["confused"] = []
    return record | ({"shifts": {}} if "shifts" in record else {})


@pytest.mark.parametrize(("kind", "metric"), [(Global, "auroc"), (Personalised, "accuracy")])
@pytest.mark.parametrize(("classes", "is_multi_label"), TASKS)
def test_the_pooled_figures_are_those_of_plain_addition(classes, is_multi_label, kind, metric):
    sites = MadeUp(classes, is_multi_label, kind=kind, metric=metric)
    for score in (sites.scoring.scores, lambda ask: sites.scoring.last_scores(ask).record):
        expected, found = pooled(score(sites.added), classes), score(lambda request: summed(sites, request))
        assert leaves(found) == pytest.approx(leaves(expected), abs=2e-6)
    assert (found["metrics"][sites.scoring.headline] is None) == (
        metric == "auroc" and classes in (128, 129) and not is_multi_label
    )
    assert found["calibration"].keys() == {"complete", "masked_image", "masked_text"}


@pytest.mark.parametrize(("classes", "is_multi_label"), TASKS)
def test_only_pooled_groups_with_rows_come_back(classes, is_multi_label):
    back = summed(MadeUp(classes, is_multi_label), Request("details"))
    cases = {"", "complete_", "no_text_", "image_only_", "text_only_"}
    assert {kind: set(own) for kind, own in back.groups.items()} == {"case": cases, "validation": cases}
    assert {kind: set(own) for kind, own in back.details.items()} == {"case": cases} and not back.sizes
    rows = [back.groups["case"][""].rows, *back.details["case"][""].rows_by_label.values()]
    assert rows[0] == 120 and {type(each) for each in rows} == {int}
    assert flaw_of_statistics(back, "", 0, classes) is None


@pytest.mark.parametrize("wanted", ["scores", "details", "losses"])
def test_nothing_counted_is_all_zeros(wanted):
    flat = FlatStatistics(5, True, Request(wanted))
    assert not flat.flatten(Statistics()).any() and flat.restore(torch.zeros(flat.size)) == Statistics()


def test_the_vector_stays_modest():
    for classes in range(2, 1800, 7):
        assert all(FlatStatistics(classes, each, Request("details")).size < 2**20 for each in (False, True))


def test_what_does_not_fit_is_refused():
    sites, flat = MadeUp(3, True), FlatStatistics(3, True, Request())
    for statistics in (sites.exact(Request()), sites.added(Request("losses"))):
        with pytest.raises(ValueError, match="not statistics for others"):
            flat.flatten(statistics)
    with pytest.raises(ValueError, match="Expected"):
        flat.restore(torch.zeros(flat.size + 1))
