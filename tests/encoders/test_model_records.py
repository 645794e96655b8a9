"""A run records how it read its models, and is reopened only to read them in the same way."""

import json

import pytest
from consortium import Consortium

from fedmm.assembly.saved_run import SavedRun
from fedmm.sites.plan import Plan, differences
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")


def reopened(run, setting, record):
    results = run.results | {"models": run.results["models"] | {setting: record}}
    (run.folder / "results.json").write_text(json.dumps(results))
    saved = SavedRun(run.folder)
    _ = saved.inference
    return saved


def test_a_run_is_refused_if_its_pooling_or_length_was_another(lab):
    run = lab.train("method=gaussian", f"encoders.text={lab.tiny['sentence_mean']}")
    record = run.results["models"]["encoders.text"]
    older = {key: record[key] for key in ("name", "revision")}
    assert record == older | {"pooling": "mean", "length": 8}
    assert run.results["models"]["encoders.image"].keys() == older.keys()
    for accepted in (record, older):
        reopened(run, "encoders.text", accepted)
    for change, message in (({"pooling": "cls"}, "cls pooling over 8"), ({"length": 196}, "over 196 tokens")):
        with pytest.raises(UserError, match=f"{message}.*here it has mean pooling over 8"):
            reopened(run, "encoders.text", record | change)


def test_siglip_2_reads_lower_case_unless_its_run_was_trained_with_capitals(lab):
    run = lab.train("method=zeroshot", f"encoders.clip={lab.tiny['siglip2']}")
    record = run.results["models"]["encoders.clip"]
    older = {key: record[key] for key in ("name", "revision")}
    assert record == older | {"lower_case": True}
    now, then = (reopened(run, "encoders.clip", each).encoders.clip.text.tokenize for each in (record, older))
    assert now("Red Star") == then("red star") != then("Red Star")


def test_a_run_of_format_1_resumes_with_its_capitals(lab):
    words = ["method=promptfl", f"encoders.clip={lab.tiny['siglip2']}", "encoders.text_prefix=''"]
    lab.interrupt(words, write=2)
    settings = lab.folder / "run/config.yaml"
    settings.write_text(settings.read_text().replace("format: 2", "format: 1"))
    assert "lower_case" not in lab.train(*words).results["models"]["encoders.clip"]


def test_sites_that_read_capitals_have_other_terms_than_those_that_do_not(lab):
    models = {"image": str(lab.tiny["vit"]), "text": str(lab.tiny["siglip2"])}
    plan = Plan.read(str(Consortium(lab, method="gaussian", encoders=models).plan))
    terms = []
    for is_migrated in (False, True):
        plan.method(task := plan.task(plan.encoders(is_migrated)))
        terms.append(plan.terms(task))
    assert differences(*terms).endswith("in lower case here")
