"""A run's files belong together and to its data, and a damaged one is named."""

import json
import shutil
import warnings

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from matplotlib.figure import Figure
from surveys import draw, save, survey, words_for
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app
from fedmm.config.files import load_config
from fedmm.reporting import fonts
from fedmm.reporting.suites.report import report
from fedmm.runs.folder import RunFolder
from fedmm.suites.runner import compare
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

LINEAR = "method=toys:Linear"


@pytest.fixture
def words(lab):
    return words_for(save(lab.folder / "rows.csv", survey(lab.folder)), LINEAR)


@pytest.mark.parametrize("change", ["label", "picture", "model"])
def test_a_finished_run_is_not_passed_off_for_changed_data(lab, words, no_pages, no_figures, change):
    model = shutil.copytree(lab.tiny["vit"], lab.folder / "vit")
    words, table = [*words, f"encoders.image={model}"], lab.folder / "rows.csv"
    suite = [lab.suite({"seed": [0]}), *words]
    lab.train(*words)
    compare(suite)
    table.write_text(table.read_text().replace(",", ";"))  # only saved another way
    lab.train(*words)
    {
        "label": lambda: table.write_text(table.read_text().replace("red", "blue", 1)),
        "picture": lambda: draw(lab.folder / "0.png", "blue"),
        "model": lambda: (model / "notes").write_text("tuned"),
    }[change]()
    for again in (lambda: lab.train(*words), lambda: compare(suite)):
        with pytest.raises(UserError, match="has finished, but its data or models have changed"):
            again()


def test_a_finished_run_whose_data_has_moved_says_that_it_is_unchecked(lab, words, no_pages, capsys):
    lab.train(*words)
    (lab.folder / "rows.csv").unlink()
    lab.train(*words)
    assert "cannot be checked" in capsys.readouterr().out


def test_another_runs_files_are_refused(lab, no_pages):
    ours, other = lab.train(LINEAR).folder, lab.train(LINEAR, "seed=1", output="other").folder
    lab.interrupt([LINEAR], write=2, output="stopped")
    shutil.copy(other / "rounds.jsonl", lab.folder / "stopped")
    with pytest.raises(UserError, match=r"rounds\.jsonl is damaged, or another run's"):
        lab.train(LINEAR, output="stopped")
    shutil.copy(other / "model.safetensors", ours)
    for use in (lambda: fedmm.load(ours), lambda: lab.train(LINEAR)):
        with pytest.raises(UserError, match=r"model\.safetensors is not the model of"):
            use()


def flipped(content):
    place = content.index(b'"loss": ') + 11
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("results.json", lambda _: b'{"format": 1}'),
        ("results.json", lambda content: content[:99]),
        ("results.json", lambda content: b"\xff" + content),
        ("results.json", lambda content: content.replace(b'"revision"', b'"revisioo"')),
        ("results.json", lambda content: content.replace(b'"rows": 6', b'"rows": 7')),
        ("rounds.jsonl", flipped),
        ("rounds.jsonl", lambda content: content.splitlines(True)[0]),
    ],
)
def test_a_damaged_file_is_named_by_train_and_by_a_report(lab, no_pages, no_figures, capsys, name, damage):
    lab.train(LINEAR, "seed=1", output="runs/whole")
    file = lab.train(LINEAR, output="runs/run").folder / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=f"{name} is damaged"):
        lab.train(LINEAR, output="runs/run")
    report(lab.folder / "runs")
    assert f"run: {name} is damaged" in capsys.readouterr().out


def test_a_suite_outlives_its_damaged_notes(lab, no_pages, no_figures, capsys):
    compare([suite := lab.suite({"seed": [0, 1]}), LINEAR])
    shutil.rmtree(failed := lab.folder / "suite/seed=1")
    failed.mkdir()
    (failed / "failure.json").write_text('{"format": 1, "err')
    report(lab.folder / "suite")
    assert "failure.json is damaged" in capsys.readouterr().out
    (lab.folder / "suite/suite.json").write_text('{"format": 1}')
    with pytest.raises(UserError, match=r"suite\.json is damaged"):
        report(lab.folder / "suite")
    compare([suite, LINEAR])
    assert (failed / "results.json").exists()


def test_a_damaged_or_absent_index_of_the_cache_is_made_again(lab, no_pages):
    lab.train(LINEAR)
    first, second = (lab.folder / "cache").rglob("*.sqlite")
    first.write_bytes(b"rubble" * 999)
    second.unlink()
    assert [each["encoded"] for each in lab.train(LINEAR, output="again").results["features"].values()] == [
        0,
        0,
    ]


def test_a_method_that_keeps_running_statistics_is_refused(lab, no_pages):
    with pytest.raises(UserError, match=r"changed the buffers norm\.running_mean"):
        lab.train("method=toys:Normed")


def test_all_of_a_runs_files_have_the_same_permissions(lab, no_pages):
    lab.train(LINEAR)
    files = (lab.folder / "run").glob("[!.]*.*")
    assert {file.stat().st_mode for file in files} == {lab.file.stat().st_mode}


def test_a_run_works_beside_the_users_own_accelerator_and_without_gradients(lab, no_pages):
    try:
        lab.train(LINEAR, "trackers=[tensorboard]")
        assert Accelerator(mixed_precision="bf16").mixed_precision == "bf16"
        with torch.no_grad():
            run = lab.train(LINEAR, "trackers=[tensorboard]", output="beside")
        assert fedmm.load(run.folder).predict(text="red").probability > 0
    finally:
        AcceleratorState._reset_state()


@pytest.mark.parametrize("word", ["a${b", "1e3", "007", "yes", "2024-05-01", "1_0", ".5", "é: #"])
def test_a_run_can_replay_its_config_whatever_its_texts(lab, word):
    config = lab.config(f"data.only={json.dumps([word, 'b'])}", output=word)
    RunFolder(config, Processes()).write_setup({})
    assert load_config([str(config.output / "config.yaml")]) == config


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("method.latent_width=1000000000000", "less than or equal to 65536"),
        ("federation.rounds=1000000000", "less than or equal to 1000000"),
        ("federation.local_epochs=1000000000", "less than or equal to 10000"),
        ("encoders.views=1000000000", "from 1 to 10,000"),
        (f"seed={'[' * 5000}{']' * 5000}", "nested too deeply"),
        ("seed=[&a [*a]]", "nested too deeply"),
        (f"{'a.' * 5000}a=1", "nested too deeply"),
        ("output=caf\udce9", "is not UTF-8"),
        ("output=~nobody-at-all/run", "leads nowhere"),
    ],
    ids=lambda value: value[:24],
)
def test_absurd_settings_get_one_message(lab, word, message):
    result = CliRunner().invoke(app, ["train", *lab.words(), word], catch_exceptions=False)
    assert result.exit_code == 1 and message in result.stderr


def test_a_label_stays_text_on_the_terminal_and_in_plots(lab, capsys, monkeypatch):
    names = {"red": "\x1b[2Jred", "green": "绿色", "blue": "$\\frac$"}
    records = [each | dict.fromkeys(("label", "client"), names[each["label"]]) for each in survey(lab.folder)]
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", list)
    fonts._fonts_for.cache_clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        run = lab.train(*words_for(save(lab.folder / "rows.csv", records), LINEAR, "partition=column"))
    told = capsys.readouterr().out
    assert "\x1b" not in told + (run.folder / "report.html").read_text() and r"\x1b[2Jred" in told
    assert told.count("No installed font has 绿, 色") == 1
    assert set(run.results["classes"]) == set(names.values())


def test_a_character_that_the_usual_font_lacks_is_drawn_in_one_that_has_it(monkeypatch, capsys):
    monkeypatch.setattr(
        fonts.font_manager, "findSystemFonts", lambda: [fonts.font_manager.findfont("STIXGeneral")]
    )
    with fonts.drawing(["\u2319\u29c4"]), warnings.catch_warnings(action="error"):
        (figure := Figure()).suptitle("\u29c4")
        figure.draw_without_rendering()
    assert capsys.readouterr().out == ""


def test_a_prompt_method_is_warned_of_numbers_as_class_names(lab, no_pages, capsys):
    records = [each | {"label": 10 + n % 2} for n, each in enumerate(survey(lab.folder))]
    words = words_for(save(lab.folder / "rows.csv", records), "method=zeroshot")
    lab.train(*words)
    assert "10, 11 tell it nothing" in capsys.readouterr().out
    named = lab.train(*words, "data.class_names={10: cat, 11: dog}", output="named")
    assert named.results["classes"] == ["cat", "dog"] and "tell it nothing" not in capsys.readouterr().out


def test_a_report_holds_a_model_against_the_commonest_class(lab, no_pages, no_figures):
    records = [{"text": "a photo", "label": "ab"[n < 5]} for n in range(50)]
    lab.train(*words_for(save(lab.folder / "rows.csv", records), "method=linear"), output="all/run")
    report(lab.folder / "all")
    table = (lab.folder / "all/table.md").read_text()
    assert "| chance | 90.0 |" in table and "90.0 (1) !" in table


def test_a_finished_run_is_not_passed_off_for_another_probe_set(lab, no_pages):
    records = survey(lab.folder, 8)
    words = [LINEAR, f"aggregator={{name: cka, probe: {save(lab.folder / 'probe.csv', records)}}}"]
    for _ in range(2):
        lab.train(*words)
    save(lab.folder / "probe.csv", records[::-1])
    with pytest.raises(UserError, match="have changed since: the probe set"):
        lab.train(*words)
