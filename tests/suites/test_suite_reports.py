"""Reports, from run folders whose figures are set here."""

import copy
import json
import re
import shutil
import subprocess
import zlib

import numpy as np
import pandas
import pytest
from lab import Lab
from scipy.stats import ttest_rel

from fedmm.reporting.suites import display
from fedmm.reporting.suites.figures import figures
from fedmm.reporting.suites.layout import ReportLayout
from fedmm.reporting.suites.records import read_folder
from fedmm.reporting.suites.report import report
from fedmm.reporting.suites.table import SuiteTable
from fedmm.testing.lab import without_pages
from fedmm.utils.errors import UserError

FIGURES = {
    "zeroshot": {"0.3": [0.5, 0.5, 0.5], "0.8": [0.5, 0.5, 0.5]},
    "promptfl": {"0.3": [0.7, 0.72, 0.8], "0.8": [0.6, 0.6, 0.66]},
    "<b>50%_&$": {"0.3": [0.8, 0.85, 0.84], "0.8": [0.55, 0.6, 0.56]},
}
ODD = "<b>50%_&$"


@pytest.fixture(scope="module")
def real_run(tiny, tmp_path_factory):
    with without_pages():
        return Lab(tiny, tmp_path_factory.mktemp("real")).train(
            "method=promptfl", "federation.directions=true"
        )


class Runs:
    def __init__(self, folder, real):
        self.folder, self.real, self.listed = folder, real, []
        for row, (method, by_ratio) in enumerate(FIGURES.items()):
            for ratio, accuracies in by_ratio.items():
                for seed, accuracy in enumerate(accuracies):
                    results, name = copy.deepcopy(real.results), f"{row}-{ratio}-{seed}"
                    results["metrics"]["accuracy"], results["fingerprints"]["split"] = accuracy, str(seed)
                    results["communicated_values"], results["config"]["seed"] = 1000 * row, seed
                    results["config"]["method"]["name"], results["config"]["missing"]["ratio"] = (
                        method,
                        float(ratio),
                    )
                    shutil.copytree(real.folder, folder / name)
                    (folder / name / "results.json").write_text(json.dumps(results))
                    labels = {"method": method, "missing.ratio": ratio, "seed": str(seed)}
                    self.listed.append({"folder": name, "labels": labels, "published": None})
        self.write()

    def write(self):
        manifest = {"format": 1, "title": "Birds & #1", "report": {}, "runs": self.listed}
        (self.folder / "suite.json").write_text(json.dumps(manifest))

    def edit(self, name, section, **changes):
        results = json.loads((self.folder / name / "results.json").read_text())
        (results[section] if section else results).update(changes)
        (self.folder / name / "results.json").write_text(json.dumps(results))

    def table(self, **layout):
        return SuiteTable(read_folder(self.folder)[2], ReportLayout(**layout))

    def texts(self, **layout):
        return {row[0].text: [cell.text for cell in row[1:]] for row in display.scores(self.table(**layout))}


@pytest.fixture
def runs(tmp_path, real_run):
    return Runs(tmp_path, real_run)


def test_means_ranks_wins_and_chance(runs):
    assert runs.texts() == {
        "method": ["ratio 0.3", "ratio 0.8", "Avg.", "#"],
        "zeroshot": ["50.0 ± 0.0 (3)", "50.0 ± 0.0 (3)", "50.0", "0"],
        "promptfl": ["74.0 ± 4.3 (3)", "62.0 ± 2.8 (3)", "68.0", ""],
        ODD: ["83.0 ± 2.2 (3)", "57.0 ± 2.2 (3)", "70.0", "1"],
        "chance": ["33.3", "33.3", "", ""],
    }
    assert [[cell.rank for cell in row[1:4]] for row in display.scores(runs.table())[1:4]] == [
        [0, 0, 0],
        [2, 1, 2],
        [1, 2, 1],
    ]


def test_the_paired_difference_is_scipys_and_pairs_only_runs_on_the_same_rows(runs):
    table = runs.table()
    mean, margin, pairs = table.difference(ODD, table.columns[0])
    interval = ttest_rel(FIGURES[ODD]["0.3"], FIGURES["promptfl"]["0.3"]).confidence_interval()
    assert (mean - margin, mean + margin, pairs) == pytest.approx((*interval, 3))
    runs.edit("2-0.3-1", "fingerprints", split="another")
    assert runs.table().difference(ODD, table.columns[0])[2] == 2


@pytest.mark.parametrize(
    ("damage", "shown", "flag"),
    [
        (lambda runs: shutil.rmtree(runs.folder / "2-0.3-1"), "82.0 ± 2.0 (2) !", "2-0.3-1: not run"),
        (lambda runs: (runs.folder / "2-0.3-1/results.json").write_text("{"), "82.0 ± 2.0 (2) !", "damaged"),
        (lambda runs: runs.edit("2-0.3-1", None, diverged_updates=2), "83.0 ± 2.2 (3) !", "diverged"),
        (lambda runs: runs.edit("2-0.3-1", "metrics", accuracy=0.31), "65.0 ± 24.1 (3) !", "below chance"),
        (lambda runs: runs.edit("2-0.3-1", "fingerprints", dataset="edited"), "not pooled !", "Not pooled"),
        (lambda runs: runs.edit("2-0.3-1", "config", precision="bf16"), "not pooled !", "Not pooled"),
        (
            lambda runs: runs.edit(
                "2-0.3-1", "models", **{"encoders.clip": {"name": "clip", "revision": "x"}}
            ),
            "not pooled !",
            "Not",
        ),
    ],
)
def test_an_unsound_run_is_flagged_and_its_cell_wins_nothing(runs, damage, shown, flag):
    damage(runs)
    row = display.scores(runs.table())[3]
    assert (row[1].text, row[1].rank, row[3].text[-1], row[4].text) == (shown, 0, "!", "0")
    assert flag in display.flags(runs.table())[-1]


def test_a_blown_up_loss_is_flagged(runs):
    path = runs.folder / "2-0.3-1/rounds.jsonl"
    path.write_text(re.sub(r'"loss": [\d.]+', '"loss": 5e10', path.read_text()))
    assert display.flags(runs.table()) == ["2-0.3-1: rounds.jsonl is damaged, or another run's"]
    runs.edit("2-0.3-1", "checksums", rounds=zlib.crc32(path.read_bytes()))
    assert display.flags(runs.table()) == ["2-0.3-1: diverged: its last loss is 5e+10"]


def test_rows_on_different_data_are_not_ranked(runs):
    for seed in range(3):
        runs.edit(f"2-0.3-{seed}", "fingerprints", dataset="fish")
    grid = display.scores(runs.table())
    assert ({row[column].rank for row in grid for column in (1, 3)}, grid[3][4].text) == ({0}, "0")
    assert display.flags(runs.table()) == ["Not ranked, as the runs have different data: ratio 0.3"]


def test_a_published_figure_needs_the_whole_test_set(runs):
    for run in runs.listed:
        rows = runs.real.results["rows"]["test"] + (run["labels"]["missing.ratio"] == "0.8")
        run["published"] = {"source": "A paper", "accuracy": 0.915, "test_rows": rows}
    runs.write()
    assert runs.texts()["promptfl"][:2] == ["74.0 ± 4.3 (3) [91.5]", "62.0 ± 2.8 (3)"]
    assert "In brackets: A paper." in display.caption(runs.table())


def test_another_round_or_metric_is_read_from_that_rounds_line(runs):
    best = runs.real.results["best_on_test"]["metrics"]["macro_f1"]
    assert runs.texts(round="best_on_test", metric="macro_f1")["promptfl"][0] == f"{100 * best:.1f} ± 0.0 (3)"
    assert runs.texts(round="validation_selected")["promptfl"][0] == "n/a"
    with pytest.raises(UserError, match="Did you mean 'accuracy'"):
        runs.texts(metric="acuracy")


def test_a_run_without_an_axis_stands_in_each_of_its_columns(runs):
    runs.listed = runs.listed[3:]
    for run in runs.listed[:3]:
        del run["labels"]["missing.ratio"]
    runs.write()
    assert runs.texts()["zeroshot"][:2] == ["50.0 ± 0.0 (3)"] * 2


def test_loose_runs_are_told_apart_by_their_settings_and_a_repeat_counts_once(runs):
    expected = runs.texts()
    (runs.folder / "suite.json").unlink()
    shutil.copytree(runs.folder / "1-0.3-0", runs.folder / "again/1")
    assert runs.texts() == expected
    runs.edit("again/1", "config", federation=runs.real.results["config"]["federation"] | {"rounds": 9})
    assert runs.texts()["promptfl"][:3] == ["74.0 ± 4.3 (3)", "62.0 ± 2.8 (3)", "70.0 (1)"]


def test_the_plots_show_the_tables_figures(runs):
    drawn = dict(figures(runs.table()))
    assert list(drawn) == [
        *("accuracy-by-round", "accuracy-by-missing-ratio", "accuracy-by-values-communicated"),
        *("directions-to-server", "directions-between-clients", "clients-by-labels"),
    ]
    lines = [container[0].get_xydata() for container in drawn["accuracy-by-missing-ratio"].axes[0].containers]
    np.testing.assert_allclose(lines[1], [[0.3, 0.74], [0.8, 0.62]])
    np.testing.assert_allclose(
        drawn["accuracy-by-values-communicated"].axes[0].lines[2].get_xydata(), [[2000, 0.83]]
    )


def test_every_format_holds_the_table_and_keeps_text_as_text(runs, monkeypatch, capsys):
    monkeypatch.setattr("fedmm.reporting.suites.report.figures", lambda table: [next(figures(table))])
    report(runs.folder)
    files = {name: (runs.folder / name).read_text() for name in ("table.md", "table.tex", "report.html")}
    assert "** 83.0 ± 2.2 (3)" in capsys.readouterr().out
    assert r"| \<b\>50%\_\&\$ | **83.0 ± 2.2 (3)** | <u>57.0 ± 2.2 (3)</u> |" in files["table.md"]
    assert r"\textless{}b\textgreater{}50\%\_\&\$ & \textbf{83.0 $\pm$ 2.2 (3)}" in files["table.tex"]
    page = files["report.html"]
    assert "<b>50" not in page
    assert set(re.findall('href="#(.*?)"', page)) == set(re.findall('id="(.*?)"', page)) != set()
    assert all((runs.folder / link).is_file() for link in re.findall('href="([^#].*?)"', page))
    assert all(source.startswith("data:") for source in re.findall('src="(.*?)"', page))
    assert {path.suffix for path in (runs.folder / "plots").iterdir()} == {".png", ".pdf"}
    cells = pandas.read_csv(runs.folder / "table.csv")
    assert list(cells["mean"]) == pytest.approx(
        [np.mean(each) for own in FIGURES.values() for each in own.values()]
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_the_latex_compiles(runs, no_figures):
    report(runs.folder)
    paper = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    (runs.folder / "paper.tex").write_text(paper)
    compiled = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=runs.folder, capture_output=True, text=True
    )
    assert compiled.returncode == 0, compiled.stdout


def test_what_is_no_folder_of_runs_is_refused(runs, tmp_path_factory):
    with pytest.raises(UserError, match="is one run"):
        report(runs.real.folder)
    with pytest.raises(UserError, match="holds no finished run"):
        report(tmp_path_factory.mktemp("empty"))
    with pytest.raises(UserError, match="Did you mean 'promptfl'"):
        report(runs.folder, ["reference=promptf"])


def test_control_characters_and_blank_lines_stay_text(runs, no_figures, capsys):
    name = "*a\x1b[2Jb\n\ntwo\u2029~~three~~"
    for run in runs.listed[:6]:
        run["labels"]["method"] = name
    runs.write()
    report(runs.folder)
    files = ("table.tex", "table.md", "table.csv", "results.csv", "report.html")
    written = {file: (runs.folder / file).read_text() for file in files}
    assert not [text for text in (*written.values(), capsys.readouterr().out) if "\x1b" in text]
    assert r"{*}a\textbackslash{}x1b{[}2Jb two \textasciitilde{}" in written["table.tex"]
    assert r"| \*a\\x1b\[2Jb two \~\~three\~\~ |" in written["table.md"]
    assert pandas.read_csv(runs.folder / "table.csv")["method"][0] == name.replace("\x1b", r"\x1b")


def test_a_run_without_a_score_is_not_at_chance(runs, no_figures):
    for name in ("0-0.3-0", "0-0.3-1", "0-0.3-2", "0-0.8-0"):
        runs.edit(name, "metrics", accuracy=None)
    assert runs.texts()["zeroshot"][:2] == ["not scored", "50.0 ± 0.0 (2) !"]
    assert {line.partition(": ")[2] for line in display.flags(runs.table())} == {"not scored"}
    report(runs.folder)
    page = (runs.folder / "report.html").read_text()
    assert "<td>not scored</td>" in page and "<td>0.0%</td>" not in page
