import pytest
import yaml

from fedmm import registry
from fedmm.config.files import load_config
from fedmm.utils.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "birds.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config([str(path), *overrides])

    return load


def test_an_empty_file_takes_the_defaults_and_downloads_no_generator(load):
    config = load("")
    assert (config.completion.image.name, config.completion.text.name) == ("placeholder", "placeholder")
    assert (config.aggregator.name, config.missing.ratio, config.encoders.views) == ("fedavg", 0, 1)
    assert config.method.joint_input == "tokens"
    assert config.output.name == "birds"


def test_the_method_brings_its_optimiser_and_the_user_overrules_it(load):
    optim = load("optim: {lr: 1e-2}", "optim.schedule.warmup=0.1").optim
    assert (optim.lr, optim.optimizer, optim.batch_size, optim.weight_decay) == (0.01, "adamw", 16, 0.01)
    assert optim.schedule.model_dump() == {"name": "warmup_cosine", "warmup": 0.1, "hold": 0.15}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fedaration.rounds=3", "Did you mean 'federation'"),
        ("federation.round=3", "federation: unknown key 'round'. Did you mean 'rounds'"),
        ("rounds=3", "Did you mean 'federation.rounds'"),
        ("method.name=FedMPV", "unknown method 'FedMPV'. Did you mean 'fedmvp'"),
        ("method.mcm_wieght=0", "Did you mean 'mcm_weight'"),
        ("completion.image=difusion", "Did you mean 'diffusion'"),
        ("completion.image=blip", "blip cannot make images"),
        ("partition.alpha=0.1", "unknown key 'alpha'"),
        ("missing.ratio=30", "missing.ratio: Input should be less than or equal to 1"),
        ("optim.lr=nan", "optim.lr: Input should be a finite number"),
        ("optim.momentum=0.9", "momentum has no effect on adamw"),
        ("encoders.views=0", "encoders.views: give a number from 1 to 10,000, or 'live'"),
        ("federation=3", "federation: Input should be a section"),
        ("optim=[1]", "optim: Input should be a section"),
        ("method=[1]", "method: expected a method's name"),
        ("data={name: cub200, split: coop}", "Choose from: official, fedmvp, random"),
        ("data={name: cub200, test_fraction: 0.1}", "no effect on the official split"),
        ("completion.image={name: diffusion, label_free_prompt: '{label}'}", "{label} cannot be used"),
        ("completion.image={name: sd_turbo, negative_prompt: blur}", "no effect unless guidance"),
        ("completion.text={name: blip, questions: [Why]}", "need a template"),
        ("completion.agreement.threshold=0.1", "needs a model"),
        ("rounds", "not an override"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(load, override, message):
    with pytest.raises(UserError) as refusal:
        load("", override)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "duplicate key"),
        ("federation:\n\trounds: 3", "line 2"),
        ("federation: {rounds: yes}", "not a yes-or-no setting"),
        ("- seed", "must hold 'key: value' lines"),
        ("seed: 1 # caf\xe9".encode("cp1252"), "UTF-8"),
        ("format: 3", "format"),
    ],
)
def test_a_bad_file_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = "seed: 3\nmissing:\n  ratio: 0.5\nfederation:\n  # rounds: 3\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


def test_an_unknown_preset_is_refused_with_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'fedmvp-cub200'"):
        load_config(["fedmvp-cub20"])


def test_a_new_name_resets_the_options_and_says_so(load, capsys):
    file = "partition: {name: dirichlet, alpha: 5}"
    assert load(file, "partition.name=dirichlet").partition.alpha == 5
    assert load(file, "partition.shards=7", "partition.name=shards").partition.model_dump() == {
        "name": "shards",
        "shards": 7,
    }
    assert "resets its options: alpha" in capsys.readouterr().out


def test_overrides_keep_text_as_typed(load):
    config = load(
        "", "output=007", "completion.image=diffusion", "completion.image.prompt={label}: {text}, x=1"
    )
    assert config.output.name == "007"
    assert config.completion.image.prompt == "{label}: {text}, x=1"


def test_the_launchers_precision_is_taken_but_never_overrules_the_config(load, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert load("").precision == "bf16"
    with pytest.raises(UserError, match="launched with bf16"):
        load("precision: fp32")


@pytest.mark.parametrize("preset", registry.presets())
def test_a_preset_is_valid_and_its_resolved_form_repeats_it(load, preset):
    needs_data = preset in ("fedmvp-paper", "fedmvp-additions")
    needs_data |= preset.startswith("flip") and "shift" not in preset
    config = load_config([preset, "data.name=dtd"] if needs_data else [preset])
    assert load(yaml.safe_dump(config.as_json())) == config
    if preset.startswith("fedmvp") and not needs_data:
        assert (config.method.joint_input, config.aggregator.name) == ("pixels", "cka")
