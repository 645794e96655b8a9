"""A model says when a row is unlike its own, and what an answer went by."""

import json
from math import log

import pytest
import torch
from colour_towers import HUES, paint, palette
from consortium import command
from records import records, words_for_records
from surveys import reopen, save

import fedmm
from fedmm.evaluation.explanation import passages_of
from fedmm.utils.errors import UserError

FILLER = "Nothing else was seen. It was a long day. We went home."


def trained_on_colours(lab, clip, *more, rows=14, leave_out=(), **changes):
    lines, _ = palette(lab.folder, rows)
    kept = [line | changes for line in lines if line["label"] not in leave_out]
    words = [f"data={{name: table, root: {save(lab.folder / 'kept.csv', kept)}}}", "partition=column"]
    run = lab.train(*words, f"encoders={{image: {clip}, text: {clip}, reading: whole}}", *more)
    return run, [line for line in lines if line["split"] == "test"]


@pytest.mark.parametrize(
    "words",
    [
        ["method=gaussian"],
        ["method=gaussian", "privacy.epsilon=8"],
        ["method=linear", "optim.lr=0.3"],
        ["method=linear", "optim.lr=0.3", "completion.stand_ins=false", "federation.participation=0.5"],
    ],
    ids=["exact", "noise", "linear", "linear by itself"],
)
def test_predict_flags_each_strange_input_and_its_parts_add_up(
    lab, colour_clip, no_pages, monkeypatch, words
):
    if "privacy.epsilon=8" in words:  # under noise, the rows are assumed to vary as much as real ones
        monkeypatch.setattr("colour_towers.SOMETHING_ELSE", 3)
    run, test = trained_on_colours(lab, colour_clip, *words, rows=20)
    grey, red = paint(lab.folder / "holiday.png", "grey", 0), test[0]["image"]
    odd = [(grey, "greetings"), (grey, "a red shape"), (red, "greetings"), (red, ""), (red, "a blue shape")]
    rows = [
        {"image": image, "text": text} for image, text in [*odd, *((e["image"], e["text"]) for e in test)]
    ]
    out = lab.folder / "answers.csv"
    command("predict", run.folder, save(lab.folder / "new.csv", rows), "--out", out, "--explain", "--top", 2)
    answers = reopen(out)

    flags = [[row[f"unfamiliar{end}"] == "true" for end in ("", "_image", "_text")] for row in answers]
    assert flags[:4] == [[True, True, True], [True, True, False], [True, False, True], [False] * 3]
    assert sum(own[0] for own in flags[5:]) <= 3
    for row in answers:
        parts = [float(value) for name, value in row.items() if name.startswith("evidence_")]
        assert len(parts) == 3 and sum(parts) == pytest.approx(float(row["margin"]), abs=1e-12)
        odds = float(row["top_1_probability"]) / float(row["top_2_probability"])
        assert row["runner_up"] == row["top_2"] and sum(parts) == pytest.approx(log(odds), abs=1e-3)
    assert float(answers[3]["evidence_text"]) == 0 < float(answers[3]["evidence_image"])
    assert float(answers[4]["evidence_image"]) * float(answers[4]["evidence_text"]) < 0  # they disagree

    command("predict", run.folder, lab.folder / "new.csv", "--out", out)  # it may replace its own output
    assert [*reopen(out)[0]] == ["image", "text", "prediction", "probability", "unfamiliar"]


def test_the_passage_and_the_image_that_name_the_answer_count_most(lab, colour_clip):
    lines, _ = palette(lab.folder)
    images = {line["label"]: line["image"] for line in lines}
    for line in lines:
        line["image"] += ";" + paint(
            lab.folder / f"wall {len(line['text'])} {line['label']}.png", "grey", line["text"]
        )
        line["text"] = f"{FILLER} It is {line['text']}"
    lines[-1]["label"] = "red"  # a mistake, for the page
    table = save(lab.folder / "rows.csv", lines)
    models = f"encoders={{image: {colour_clip}, text: {colour_clip}, reading: whole}}"
    run = lab.train(f"data={{name: table, root: {table}}}", "partition=column", models, "method=gaussian")

    wall = paint(lab.folder / "wall.png", "grey", 1)
    new = [{"image": f"{wall};{images['green']};{wall}", "text": f"{FILLER} It is green. {FILLER}"}]
    command(
        "predict", run.folder, save(lab.folder / "new.csv", new), "--out", lab.folder / "a.jsonl", "--explain"
    )
    (answer,) = reopen(lab.folder / "a.jsonl")
    assert answer["prediction"] == "green" and isinstance(answer["unfamiliar"], bool)
    assert (answer["strongest_image"], answer["strongest_text"]) == ("pictures/green-13.png", "It is green.")
    page = (run.folder / "examples.html").read_text()
    assert "<blockquote>It is a silver shape .</blockquote>" in page and "Lead over" in page


def test_with_several_labels_the_margin_is_the_likeliest_labels_log_odds(lab, colour_clip, no_pages):
    lines, _ = palette(lab.folder)
    lines = [
        line | {"label": line["label"] + "|warm" * (line["label"] in ("red", "yellow"))} for line in lines
    ]
    data = f"data={{name: table, root: {save(lab.folder / 'rows.csv', lines)}, label_separator: '|'}}"
    models = f"encoders={{image: {colour_clip}, text: {colour_clip}}}"
    run = fedmm.load(lab.train(data, "partition=column", models, "method=linear", "optim.lr=0.3").folder)
    prediction = run.predict(text="a green shape", explain=True)
    why, chance = prediction.explanation, prediction.probabilities["green"]
    assert (why.answer, why.runner_up, why.evidence["image"]) == ("green", "not green", 0)
    assert why.margin == pytest.approx(log(chance / (1 - chance)), abs=0.01)
    assert not prediction.unfamiliar and run.predict(text="greetings").unfamiliar_inputs == ("text",)


def test_a_number_far_outside_its_range_is_unfamiliar(lab, no_pages):
    words = words_for_records(lab.folder / "rows.csv", records(lab.folder, 60), image=None, text="history")
    run = fedmm.load(lab.train(*words).folder)
    assert [run.predict(age=age).unfamiliar_inputs for age in (50, 450, -200)] == [(), ("age",), ("age",)]
    assert run.predict(age=70, explain=True).explanation.evidence["age"] > 0


def test_evaluate_takes_a_class_that_the_run_lacks_and_scores_the_rest(lab, colour_clip, no_pages):
    run, test = trained_on_colours(lab, colour_clip, "method=gaussian", leave_out=["silver"])
    test[0] |= {"image": paint(lab.folder / "holiday.png", "grey", 0), "text": "a blue shape"}  # and wrong
    table, out = save(lab.folder / "new.csv", test), lab.folder / "scores"
    command("evaluate", run.folder, table, "--out", out)
    results = json.loads((out / "results.json").read_text())

    model = fedmm.load(run.folder)
    flags = [model.predict(row["image"], row["text"]).unfamiliar for row in test]
    found = results["unfamiliar"]
    assert (results["metrics"]["rows"], results["metrics"]["accuracy"]) == (20, 0.95)
    assert (found["rows"], found["share"]) == (4 * len(HUES), sum(flags) / len(flags))
    assert (found["unknown_class_rows"], found["unknown_class_share"]) == (4, 1)
    assert (found["rest"]["rows"], found["rest"]["accuracy"]) == (20 - sum(flags[:20]), 1)
    page = (out / "report.html").read_text()
    assert "flagged as unfamiliar" in page and "does not know the labels &#39;silver&#39;" in page

    command("evaluate", run.folder, save(table, test[20:]), "--out", out)
    assert json.loads((out / "results.json").read_text())["unfamiliar"]["share"] == 1


def test_linear_learns_the_same_with_and_without_its_sums_and_then_cannot_tell(lab, no_pages):
    plain, flagging = (
        lab.train("method=linear", f"method.unfamiliar={own}", output=str(own)) for own in (False, True)
    )
    for name, value in plain.weights.items():
        torch.testing.assert_close(flagging.weights[name], value)
    assert fedmm.load(plain.folder).predict(text="red").unfamiliar is None
    assert fedmm.load(flagging.folder).predict(text="red").unfamiliar is not None


def test_other_methods_cannot_explain(lab, no_pages):
    with pytest.raises(UserError, match="fedmvp mixes its inputs"):
        fedmm.load(lab.train("federation.rounds=1").folder).predict(text="red", explain=True)


@pytest.mark.parametrize("text", ["One. Two!\nThree", "word " * 500, "A short one. " * 300, "你好。再见。"])
def test_passages_are_few_and_hold_all_of_a_text(text):
    passages = passages_of(text)
    assert 1 < len(passages) <= 64 and "".join("".join(passages).split()) == "".join(text.split())


def test_a_client_that_trained_only_in_the_first_round_still_flags(lab, no_pages):
    words = ["scenario={name: personalised, model: local}", "federation.participation=0.3"]
    run = fedmm.load(lab.train("method=linear", *words).folder)
    assert all(run.predict(text="red", client=client).unfamiliar is not None for client in range(3))


def test_a_users_own_columns_are_not_taken_for_an_explanations(lab, no_pages):
    run, table = lab.train("method=gaussian").folder, save(lab.folder / "new.csv", [{"text": "red"}])
    for column in ("margin", "evidence_reviewed"):
        mine = save(
            lab.folder / "mine.csv", [{"text": "red", "prediction": "a", "probability": 1, column: 2}]
        )
        assert "does not hold predictions" in command("predict", run, table, "--out", mine, status=1)
