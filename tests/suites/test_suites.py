"""Suites: their grids, the packaged ones, and running them."""

import json
import threading
import time

import pandas
import pytest
import torch
import yaml
from filelock import FileLock
from lab import StoredRun
from PIL import Image
from typer.testing import CliRunner

from fedmm import experiment, registry
from fedmm.cli import app
from fedmm.encoders.clip import from_transformers
from fedmm.suites.definition import load_suite
from fedmm.suites.runner import compare
from fedmm.utils.errors import UserError
from fedmm.utils.storage import write_json

pytestmark = pytest.mark.usefixtures("no_pages", "no_figures")


def labels(suite):
    return [tuple(cell.labels.values()) for cell in suite.cells]


@pytest.mark.parametrize("name", registry.suites())
def test_a_packaged_suite_is_valid_and_no_two_of_its_runs_are_alike(name):
    cells = load_suite([name, "data.root=somewhere", "seed=0"]).cells
    settings = {cell.config.model_dump_json(exclude={"output"}) for cell in cells}
    assert len(settings) == len(cells) > 2
    assert {cell.config.data.root.name for cell in cells} == {"somewhere"}
    assert all(
        cell.config.data.shots or cell.config.data.shots_per_client for cell in cells if "flip" in name
    )


def test_the_completion_suite_has_every_method():
    methods = {cell.config.method.name for cell in load_suite(["completion", "seed=0"]).cells}
    assert methods == registry.PARTS["method"].keys()


def test_a_section_is_set_before_the_keys_inside_it(lab):
    suite = load_suite(
        [lab.suite({"method.length": [2], "method": ["cocoop", {"name": "plot", "prompts": 3}]})]
    )
    assert labels(suite) == [("2", "cocoop"), ("2", "plot")]
    assert [(cell.config.method.length, cell.config.method.prompts) for cell in suite.cells] == [
        (2, 1),
        (2, 3),
    ]


def test_overrides_pin_replace_and_add_axes_and_keep_the_runs_folders():
    whole = {cell.config.output: cell.config for cell in load_suite(["flip-table4"]).cells}
    part = load_suite(["flip-table4", "method=kgcoop", "grid.data=[flowers102]", "grid.seed=[2, 0]"])
    assert labels(part) == [("flowers102", "kgcoop", "2"), ("flowers102", "kgcoop", "0")]
    assert all(whole[cell.config.output] == cell.config for cell in part.cells)
    added = load_suite(
        ["cub200-sample", "method=lora on BERT", "seed=1", "missing.ratio=0.8", "grid.optim.lr=[1, 2]"]
    )
    assert [(cell.config.method.towers, cell.config.optim.lr) for cell in added.cells] == [
        ("text", 1),
        ("text", 2),
    ]


def test_a_pin_reaches_only_the_grids_that_have_its_axis():
    suite = load_suite(["flip-table10", "method.prompts=2", "seed=0", "grid.method=[zeroshot, proda, plot]"])
    found = {cell.config.method.name: getattr(cell.config.method, "prompts", None) for cell in suite.cells}
    assert (found, len(suite.cells)) == ({"zeroshot": None, "plot": 2, "proda": 4}, 3)


def test_a_published_figure_goes_only_with_the_papers_protocol():
    def figure(*overrides):
        (cell,) = load_suite(["flip-table1", "method=promptfl", "data=dtd", "seed=7", *overrides]).cells
        return cell.published and (round(cell.published["accuracy"], 3), cell.published["test_rows"])

    assert figure() == figure("data.root=elsewhere", "precision=bf16") == (0.576, 1692)
    for change in (
        "smoke=true",
        "encoders.clip=other/model",
        "encoders.views=1",
        "data.classes=9",
        "grid.optim.lr=[1]",
    ):
        assert figure(change) is None


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"seed": 3}, r"grid.seed must be a list of values, such as \[3\]"),
        ({}, "A grid must give keys"),
        (
            {"method": ["toys:Linear", "lorra"], "optim.lrr": [1]},
            "(?s)2 problem.*Did you mean 'lr'.*Did you mean 'lora'",
        ),
        (
            {
                "federation.clients": [2, 99],
                "method": ["toys:Linear", "promptfl"],
                "encoders.clip": ["absent"],
            },
            "(?s)2 problem.*model 'absent'.*among 99 clients",
        ),
    ],
)
def test_every_cell_is_checked_before_any_starts(lab, grid, message):
    with pytest.raises(UserError, match=message):
        compare([lab.suite(grid)])
    assert not (lab.folder / "suite").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["flip-table5", "data=dtd"], "changes data.shots_per_client"),
        (["study-domain-shift", "data=office31"], "which the axis 'dataset' sets"),
        (["study-label-skew", "partition=iid"], "changes partition.alpha"),
        (["completion", "completion.text=retrieval", "method=lora"], "changes completion.text"),
        (["cub200-sample", "report.rows=metod"], "Did you mean 'method'"),
        (["cub200-sample", "report.reference=zeroshoot"], "Did you mean 'zeroshot'"),
    ],
)
def test_an_override_that_would_spoil_the_table_is_refused(words, message):
    with pytest.raises(UserError, match=message):
        load_suite(words)


def test_a_packaged_grid_is_silent_about_the_options_that_it_resets(capsys):
    load_suite(["fedmvp-baselines", "missing.ratio=0.5"])
    assert "resets" not in capsys.readouterr().out


def test_another_dataset_or_preset_is_never_taken_in_silence(capsys):
    (cell,) = load_suite(
        ["flip-table10", "data=dtd", "method=zeroshot", "seed=0", "extends=flip-partial"]
    ).cells
    assert capsys.readouterr().out.count("resets its options: shots") == 1
    assert cell.config.federation.clients == 100


def test_a_narrowed_command_keeps_the_other_runs_in_the_report(lab):
    file = lab.suite({"method": ["zeroshot"], "seed": [0, 1]})
    for seed in (0, 1):
        compare([file, f"seed={seed}"])
    assert list(pandas.read_csv(lab.folder / "suite/results.csv").seed) == [0, 1]


def test_the_plan_starts_nothing(lab):
    result = CliRunner().invoke(app, ["compare", lab.suite({"seed": [4, 5]}), "--plan"])
    assert (result.exit_code, result.stdout.count("not run")) == (0, 2)
    assert not (lab.folder / "suite").exists()


def test_a_failure_stops_no_other_run_and_only_unfinished_runs_run_again(lab, monkeypatch):
    file, plain, trained = lab.suite({"seed": [0, 1, 2]}), experiment.train, []
    lab.interrupt(["seed=2"], write=2, output="suite/seed=2")
    logged = (lab.folder / "suite/seed=2/rounds.jsonl").read_text().splitlines()[0]

    def train(config, backbones, **rest):
        trained.append(config.seed)
        return 1 / 0 if trained == [0] else plain(config, backbones, **rest)

    monkeypatch.setattr(experiment, "train", train)
    first = CliRunner().invoke(app, ["compare", file])
    assert (first.exit_code, trained) == (1, [0, 1, 2])
    assert "1 of 3 runs failed" in first.stderr
    assert "seed=0: failed: ZeroDivisionError" in first.stdout
    assert StoredRun(lab.folder / "suite/seed=2").rounds[0] == json.loads(logged)

    assert (CliRunner().invoke(app, ["compare", file]).exit_code, trained) == (0, [0, 1, 2, 0])
    rows = pandas.read_csv(lab.folder / "suite/results.csv")
    assert list(rows.accuracy) == [
        StoredRun(lab.folder / "suite" / run).results["metrics"]["accuracy"] for run in rows.run
    ]
    with pytest.raises(UserError, match=r"federation.rounds was 2 and is now 3"):
        compare([file, "federation.rounds=3"])


@pytest.mark.parametrize(("error", "tries"), [("OutOfMemoryError: CUDA", 1), ("ZeroDivisionError", 0)])
def test_only_another_process_lack_of_memory_is_tried_again_and_only_once(lab, monkeypatch, error, tries):
    file, tried = lab.suite({"seed": [0]}), []
    (folder := lab.folder / "suite/seed=0").mkdir(parents=True)
    write_json(folder / "failure.json", {"error": error, "time": time.time() + 600})

    def train(config, *_, **__):
        tried.append(config)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(experiment, "train", train)
    with pytest.raises(UserError):
        compare([file])
    assert len(tried) == tries


def test_a_leader_without_memory_reports_after_the_others_have_ended(lab, monkeypatch):
    file, events = lab.suite({"seed": [0]}), []
    is_working = threading.Event()

    def work():
        with FileLock(lab.folder / "suite/.locks/other.worker"):
            is_working.set()
            time.sleep(0.5)
            events.append("ended")

    def train(*_, **__):
        threading.Thread(target=work).start()
        assert is_working.wait(10)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(experiment, "train", train)
    monkeypatch.setattr("fedmm.suites.runner.report", lambda _: events.append("reported"))
    with pytest.raises(UserError, match="1 of 1 runs failed"):
        compare([file])
    assert events == ["ended", "reported"]


def test_the_backbone_stays_loaded_and_carries_nothing_over(lab, monkeypatch):
    loads, load = [], from_transformers.load
    monkeypatch.setattr(
        from_transformers,
        "load",
        lambda source, device: loads.append(type(source).__name__) or load(source, device),
    )
    compare([lab.suite({"method": ["vlpt", "kgcoop"]})])
    assert loads == ["ShapeOnlyModel", "Pretrained"]
    torch.testing.assert_close(
        StoredRun(lab.folder / "suite/method=kgcoop").weights,
        lab.train("method=kgcoop").weights,
        rtol=0,
        atol=0,
    )


def test_a_users_files_are_not_overwritten(lab):
    (lab.folder / "suite").mkdir()
    (lab.folder / "suite/results.csv").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite results.csv"):
        compare([lab.suite({"seed": [0]})])


@pytest.fixture
def data_folder(lab):
    """Office-31's layout, with five pictures a class."""
    for domain in ("amazon", "dslr", "webcam"):
        for label in range(4):
            (folder := lab.folder / "data/office31" / domain / "images" / "abcd"[label]).mkdir(parents=True)
            for number in range(5):
                Image.new("RGB", (8, 8), (60 * label, 9 * number, len(domain))).save(folder / f"{number}.jpg")
    return lab.folder / "data"


DEMO = "grid.data=[{name: demo, rows_per_class: 4}]"
KINDS = {
    "flip-table1": [DEMO, "grid.method=[zeroshot, promptfl]"],
    "flip-table2": [DEMO, "method=fedotp"],
    "flip-table3": [DEMO, "method=kgcoop"],
    "flip-table4": [DEMO, "method=cocoop"],
    "flip-table6": [DEMO, "method=prograd"],
    "flip-table7": [DEMO, "method=promptsrc"],
    "flip-table10": ["data={name: demo, rows_per_class: 4}", "grid.method=[zeroshot, proda]"],
    "study-combined": ["dataset=office31", "method=vlpt", "data.root={data}"],
    "study-label-skew": ["data={name: demo, rows_per_class: 4}", "method=vpt", "partition.alpha=0.5"],
    "fedmvp-baselines": [DEMO, "missing.ratio=0.5", "grid.method=[fedvit, fedbert]"],
    "fedmvp-losses": [
        DEMO,
        "missing.ratio=0.5",
        "losses=neither",
        "completion={image: retrieval, text: retrieval}",
    ],
    "completion": ["data={name: demo, rows_per_class: 4}", "method=lora"],
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.soak
def test_a_suite_of_each_kind_runs_in_smoke_form(lab, data_folder, name):
    tiny = yaml.safe_load(lab.file.read_text())["encoders"]
    words = [word.replace("{data}", str(data_folder)) for word in KINDS[name]]
    words += [f"encoders.{key}={value}" for key, value in tiny.items()]
    compare(
        [name, "smoke=true", f"output={lab.folder / 'out'}", f"cache_dir={lab.folder}", "trackers=[]", *words]
    )
    runs = [
        StoredRun(lab.folder / "out" / run) for run in pandas.read_csv(lab.folder / "out/results.csv").run
    ]
    assert {(run.results["rounds"] <= 2, len(run.results["classes"])) for run in runs} == {(True, 4)}
    assert pandas.read_csv(lab.folder / "out/table.csv")["mean"].notna().all()
    assert "(smoke run)" in (lab.folder / "out/table.md").read_text()
