"""The same input means the same however it is named, and the defaults are the good ones."""

from pathlib import Path

import pytest
import yaml
from surveys import noisy_survey, save

from fedmm import registry
from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config, resolve
from fedmm.config.migration import changes_to
from fedmm.data.leaks import warnings_about
from fedmm.suites.definition import load_suite
from fedmm.utils.errors import UserError

OURS = {"common_width": 64, "latent_width": 256, "logit_scale": 25, "shortcut": 20, "summary_dropout": 0.5}
PAPERS = {"common_width": 256, "latent_width": 512, "logit_scale": 1, "shortcut": 0, "summary_dropout": 0}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "rows.csv", noisy_survey(tmp_path, 30))


def settings_of(config):
    return config.model_dump(exclude={"output"})


@pytest.mark.parametrize(
    "words", [[], ["method=fedmvp"], ["data.columns.client=null"], ["partition=iid"]], ids=str
)
def test_a_table_means_the_same_however_it_is_named(table, words):
    Path("own.yaml").write_text("data: {name: table, root: rows.csv}")
    Path("extending.yaml").write_text("{extends: table, data: {root: rows.csv}}")
    short = load_config(["rows.csv", *words])
    for form in (
        ["data.name=table", "data.root=rows.csv"],
        ["extends=table", "data.root=rows.csv"],
        ["own.yaml"],
        ["extending.yaml"],
        ["table", "data.root=rows.csv"],
    ):
        assert settings_of(load_config([*form, *words])) == settings_of(short), form
    assert settings_of(resolve({"data": {"name": "table", "root": "rows.csv"}}, words)) == settings_of(short)
    assert short.method.name == ("fedmvp" if words == ["method=fedmvp"] else "gaussian")
    assert short.encoders.image == ("facebook/dinov2-small", "timm/vit_base_patch32_clip_224.openai")
    is_by_site = words in ([], ["method=fedmvp"])
    assert (short.partition.name, short.federation.clients) == ("column" if is_by_site else "iid", 1)


def test_the_tuning_suite_makes_a_client_of_each_site(table):
    assert {
        cell.config.partition.name for cell in load_suite(["tune-table", "data.root=rows.csv"]).cells
    } == {"column"}


@pytest.mark.parametrize("name", ["cub200", "flowers102", "mmimdb"])
def test_a_named_dataset_gets_nothing_of_the_demos(name):
    config = load_config([f"data.name={name}"])
    assert settings_of(config) == settings_of(resolve({"data": name}))
    assert (config.missing.ratio, config.completion.text.name) == (0, "placeholder")


def test_no_preset_but_the_demo_trains_on_its_shapes():
    for name in registry.presets().keys() - {"demo"}:
        try:
            assert load_config([name]).data.name != "demo", name
        except UserError as error:
            assert "no dataset is named" in str(error)
    assert load_config(["flip", "data.name=dtd"]).data.shots == 8
    with pytest.raises(UserError, match="no dataset is named"):
        load_config(["extends=flip"])


@pytest.mark.parametrize(
    ("words", "is_ours"),
    [
        (["data.name=cub200"], True),
        (["cub200-small"], True),
        (["fedmvp-cub200-published"], False),
        (["fedmvp-flowers102-published"], False),
        (["data.name=cub200", "extends=fedmvp-paper"], False),
    ],
)
def test_fedmvp_has_our_values_except_in_its_papers_presets(words, is_ours):
    config = load_config(words)
    assert config.method.model_dump(include=set(OURS)) == (OURS if is_ours else PAPERS)
    others = config.optim.lr, config.missing.dropout, config.encoders.pooling, config.federation.by_modality
    assert others == ((0.002, 0.5, "own", True) if is_ours else (2e-4, 0, "pooler", False))


def test_one_methods_defaults_befall_no_other():
    config = load_config(["fedmvp-cub200", "method=gaussian"])
    assert (config.missing.dropout, config.encoders.pooling) == (0, "own")
    assert load_config(["fedmvp-cub200-published", "method=fedvit"]).missing.dropout == 0


@pytest.mark.parametrize("method", ["fedmvp", "fedclip"])
def test_fedmvp_and_its_baselines_have_the_same_additions_or_none(method):
    presets = ["baselines-cub200", "fedmvp-cub200", "fedmvp-paper"]
    configs = [load_config([preset, f"method={method}", "data.name=cub200"]) for preset in presets]
    found = [(config.encoders.pooling, config.method.logit_scale) for config in configs]
    assert found == [("own", 25), ("own", 25), ("pooler", 1)]


def test_prompt_methods_have_the_values_that_beat_zero_shot_except_under_flip():
    assert load_config(["method=bpl"]).method.noise_scale == 0.02
    for name in ("plot", "fedotp"):
        assert load_config([f"method={name}"]).method.add_pooled
        assert not load_config(["flip", "data.name=dtd", f"method={name}"]).method.add_pooled


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("short_run=true", "Take it out"),
        ("short_run=false", "extends=fedmvp-paper"),
        ("encoders.pooling=null", "Leave it out for own"),
        ("federation.by_modality=null", "Leave it out for true"),
    ],
)
def test_a_removed_setting_is_refused_with_its_replacement(word, advice):
    with pytest.raises(UserError, match=advice):
        load_config([word])


def test_a_switch_can_be_stored_and_read_again(tmp_path):
    config = load_config(["federation.by_modality=false"])
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(config.as_json()))
    assert load_config([str(tmp_path / "again.yaml")]) == config


def test_no_test_text_of_the_demo_is_in_its_training_rows(tmp_path):
    config = load_config([f"cache_dir={tmp_path}"])
    splits = load_data(config).splits
    texts = [text for row in (*splits.train, *splits.test) for text in row.texts]
    assert len(set(texts)) == len(texts) == 360 and not warnings_about(splits)


def test_the_papers_preset_keeps_its_encoders_on_a_table_and_lies_beneath_a_suite(table):
    config = load_config(["fedmvp-cub200-published", "data.name=table", "data.root=rows.csv"])
    assert (config.encoders.image, config.encoders.pooling) == ("google/vit-base-patch16-224", "pooler")
    cell, *_ = load_suite(["missing-at-test", "method=fedmvp", "extends=fedmvp-paper"]).cells
    assert (cell.config.data.classes, cell.config.method.shortcut) == (45, 0)


def test_the_fedmvp_that_the_presets_train_is_the_one_that_the_suite_of_methods_measures():
    measured = load_suite(["cub200-methods", "method=fedmvp as in its presets"]).cells[0].config
    compared = load_suite(["fedmvp-baselines", "method=fedmvp"]).cells[0].config
    for config in (load_config(["fedmvp-cub200"]), load_config(["fedmvp-flowers102-noniid"]), compared):
        assert (config.method, config.missing.dropout) == (measured.method, 0.5)


def test_a_run_that_took_the_former_clip_keeps_it_under_the_same_command(tmp_path):
    words = ["data.name=cifar100", "method=promptfl", f"output={tmp_path}"]
    former = "openai/clip-vit-base-patch16"
    assert load_config(words).encoders.clip == "timm/vit_base_patch16_clip_224.openai"
    stored = load_config([*words, f"encoders.clip={former}"]).as_json() | {"format": 1}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    (tmp_path / "checkpoint.safetensors").touch()
    assert load_config(words).encoders.clip == former
    assert "encoders.clip" not in changes_to({"method.name": "gaussian", "data.name": "table"})  # as in terms
