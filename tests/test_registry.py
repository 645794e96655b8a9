"""Parts that live outside the package, written against the public names alone."""

import sys
from importlib.metadata import EntryPoint

import pytest
import torch
from lab import REPOSITORY

import fedmm
from fedmm import registry
from fedmm.suites.runner import compare
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
MINE = """
import fedmm
from PIL import Image

class Greys(fedmm.Source):
    def load(self):
        pictures = [fedmm.Picture.from_image("", Image.new("L", (8, 8), 20 * n)).read() for n in range(12)]
        records = [
            {"id": str(n), "image": {"bytes": picture}, "texts": ["a photo"], "label": n // 6}
            for n, picture in enumerate(pictures)
        ]
        return fedmm.make_table(records, ["dark", "light"])

class Standstill(fedmm.FedAvg):
    def aggregate(self, state, updates, server):
        super().aggregate(state, updates, server)
        return state.shared

class Decayed(fedmm.PromptFL):
    optim_defaults = {"optimizer": "sgd", "weight_decay": 0.5}

    def loss(self, batch):
        return super().loss(batch) | {"size": self.context.square().sum()}

class Hello(fedmm.Generator):
    def plan(self, gap):
        return {"row": gap.row.id}

    def generate(self, jobs):
        return [fedmm.Fill(texts=(type(self).__name__,)) for _ in jobs]

class Goodbye(Hello):
    pass

class Unfinished(fedmm.Method):
    pass

class Orphan(fedmm.PromptFL):
    class Options(fedmm.Method.Options):
        pass

class Wide(fedmm.PromptFL):
    def forward(self, batch):
        return super().forward(batch).repeat(1, 2)

class Forgetful(fedmm.PromptFL):
    def forward(self, batch):
        return batch[self.task.encoders.clip_pixels]

class Letters(Hello):
    def generate(self, jobs):
        return [fedmm.Fill(texts="hello") for _ in jobs]

class Misnamed(Greys):
    def load(self):
        return super().load().map(lambda _: {"split": "val"}, keep_in_memory=True)

class Unlisted(fedmm.Source):
    def load(self):
        return fedmm.make_table([{"id": "1", "image": None, "texts": "hello", "label": 0}], ["dark"])

class Aimless(fedmm.Aggregator):
    pass

class Halfway(fedmm.Aggregator):
    def client_weight(self, update):
        return update.client == 1

    def server_update(self, mean, state):
        return {name: (old + mean[name]) / 2 for name, old in state.shared.items()}

class Silent(fedmm.FedAvg):
    def aggregate(self, state, updates, server):
        super().aggregate(state, updates, server)

class Counting(fedmm.FedAvg):
    def aggregate(self, state, updates, server):
        state.server["rounds"] = 1
        return super().aggregate(state, updates, server)
"""


@pytest.fixture(autouse=True)
def beside_the_users_module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "needy.py").write_text("import absent_library")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("mine", None)
    registry._installed.cache_clear()


def test_every_public_name_exists():
    assert all(getattr(fedmm, name).__name__ == name for name in fedmm.__all__)


def test_a_dataset_a_method_and_an_aggregator_come_from_the_working_directory(lab):
    words = ["data.name=mine:Greys", "method.name=mine:Decayed", "aggregator=mine:Standstill"]
    one, two = (lab.train(*words, f"federation.rounds={rounds}", output=str(rounds)) for rounds in (1, 2))
    assert one.results["classes"] == ["dark", "light"] and "size" in one.rounds[0]["losses"]
    assert one.results["config"]["optim"]["weight_decay"] == 0.5
    torch.testing.assert_close(one.weights, two.weights, rtol=0, atol=0)
    picture = next(iter(lab.complete(*words).after.test)).picture.decode()
    assert fedmm.load(one.folder).predict(picture).label in ("dark", "light")


def test_generators_with_the_same_recipes_keep_their_own_fills(lab):
    for name, generated in (("Hello", 12), ("Goodbye", 12), ("Hello", 0)):
        done = lab.complete("missing={ratio: 0.5, image_share: 0}", f"completion.text=mine:{name}")
        assert {row.texts for row in done.after.train if row.gaps()} == {(name,)}
        assert done.summary()["generated"]["text"] == generated


def test_the_example_generator_names_colours_and_the_example_method_is_short(lab):
    words = [
        "data=toys:Colours",
        "missing={ratio: 1, image_share: 0}",
        "completion.text=main_colour:MainColour",
    ]
    data = lab.complete(*words, "completion.text.colours=[blue, white, green, red]").after
    assert {(row.label, *row.texts) for row in data.train} == {
        (label, f"this is something {name}.") for label, name in enumerate(data.class_names)
    }
    assert len((REPOSITORY / "examples/gated_fusion.py").read_text().splitlines()) < 40


def test_a_suite_compares_a_plug_in_with_ours(lab, no_figures):
    compare([lab.suite({"method": ["promptfl", "mine:Decayed"]}), "per_method={'mine:Decayed': {length: 2}}"])
    assert "mine:Decayed" in (lab.folder / "suite/table.md").read_text()
    (folder,) = (lab.folder / "suite").glob("*Decayed*")
    assert fedmm.load(folder).results["method_options"]["length"] == 2


def test_an_entry_point_adds_a_name_but_cannot_take_ours(lab, monkeypatch):
    points = [EntryPoint(name, "mine:Decayed", "fedmm.methods") for name in ("decayed", "promptfl")]
    monkeypatch.setattr(registry, "entry_points", lambda group: [p for p in points if p.group == group])
    registry._installed.cache_clear()
    assert lab.config("method=decayed").optim.weight_decay == 0.5
    assert registry.find("method", "promptfl") is fedmm.PromptFL
    with pytest.raises(UserError, match="Did you mean 'decayed'"):
        lab.config("method=decayd")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent:Mine", "No module named 'absent'.*PYTHONPATH"),
        ("needy:Mine", "No module named 'absent_library'"),
        ("mine:Decayd", "no method named Decayd"),
        ("mine:Greys", "subclass of Method"),
        ("mine:Unfinished", "must define forward"),
        ("mine:Orphan", "subclass of PromptFL.Options"),
        ("mine.py:Decayed", "write mine:Mine"),
        ("some/mine:Decayed", "not an import path"),
        ("mine.Decayed", "module:Class"),
    ],
)
def test_a_wrong_path_is_explained(lab, name, message):
    with pytest.raises(UserError, match=message):
        lab.config(f"method.name={name}")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("method=mine:Wide", "one for each of 3 classes"),
        ("method=mine:Forgetful", "List it in self.inputs"),
        ("completion.text=mine:Letters", r"texts=\(text,\)"),
        ("data=mine:Misnamed", "the split 'val'"),
        ("data=mine:Unlisted", "Put it in a list"),
        ("aggregator=mine:Aimless", "must define client_weight"),
        ("aggregator=mine:Silent", "return a tensor"),
        ("aggregator=mine:Counting", "only tensors"),
    ],
)
def test_a_plug_ins_mistake_is_named_and_spoils_no_result(lab, word, message):
    with pytest.raises(UserError, match=message):
        lab.train("missing.ratio=0.3", word)


def test_an_aggregator_weighs_the_clients_and_moves_the_model(lab):
    words = ["method=toys:Linear", "federation.rounds=1"]
    start, alone = (
        lab.method(*words)[0].head.bias.cpu(),
        lab.train(*words, "aggregator=local", output="alone"),
    )
    halfway = lab.train(*words, "aggregator=mine:Halfway").weights["head.bias"]
    torch.testing.assert_close(halfway, (start + alone.weights["client/1/head.bias"]) / 2)


def test_the_first_manuals_aggregator_takes_the_median(lab, tmp_path):
    (tmp_path / "mine.py").write_text((REPOSITORY / "tests/compat/release_1/plug_ins/median.py").read_text())
    words = ["method=toys:Linear", "federation.rounds=1"]
    alone = lab.train(*words, "aggregator=local", output="alone").weights
    biases = torch.stack([alone[f"client/{client}/head.bias"] for client in range(3)])
    assert torch.equal(
        lab.train(*words, "aggregator=mine:Median").weights["head.bias"], biases.sort(0).values[1]
    )
