"""The parameter-efficient methods, against plain implementations."""

import pytest
import torch
import transformers as hf
from gaps import gap_of
from torch.nn.functional import cross_entropy

from fedmm.federation.training import LocalTraining

pytestmark = pytest.mark.usefixtures("no_pages")


def pretrained(lab, name, batch):
    return hf.AutoModel.from_pretrained(lab.tiny[name]).to(batch.labels.device)


def randomised(method):
    torch.manual_seed(0)
    for value in method.trained().values():
        value.data.normal_(std=0.3)
    return method


def attend(query, key, value, heads=2):
    parts = zip(*(each.chunk(heads, dim=-1) for each in (query, key, value)), strict=True)
    return torch.cat([(q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v for q, k, v in parts], dim=-1)


def first_text(method, batch):
    ids, mask = batch[method.encoders["text"].source]
    return ids[:1, mask[0]]


def assert_towers(method, batch, image, text):
    expected = method.head(torch.cat([image, text], dim=1))[0]
    torch.testing.assert_close(method(batch)[0], expected, rtol=1e-4, atol=1e-5)


def tensor_named(method, *parts):
    (found,) = (value for name, value in method.trained().items() if all(part in name for part in parts))
    return found


def test_prompt_tuning_adds_tokens_and_still_reads_the_class_tokens(lab):
    method, batch = lab.method("method={name: prompt_tuning, length: 3}")
    vit, bert = pretrained(lab, "vit", batch), pretrained(lab, "bert", batch)
    prompt = tensor_named(method, "image")[None]
    vit.embeddings.register_forward_hook(
        lambda _, __, tokens: torch.cat([tokens[:, :1], prompt, tokens[:, 1:]], 1)
    )
    image = vit(batch[method.encoders["image"].source][:1]).last_hidden_state[:, 0]
    words = bert.get_input_embeddings()(first_text(method, batch))
    states = bert(inputs_embeds=torch.cat([tensor_named(method, "text")[None], words], 1)).last_hidden_state
    assert_towers(method, batch, image, bert.pooler.dense(states[:, 3]).tanh())


def test_prefix_tuning_adds_keys_and_values(lab):
    method, batch = lab.method("method={name: prefix_tuning, length: 3}")
    vit, bert = pretrained(lab, "vit", batch), pretrained(lab, "bert", batch)

    def prefixed(tower, tokens, query, key, value):
        keys, values = tensor_named(method, tower)[None].chunk(2, dim=-1)
        return attend(query(tokens), torch.cat([keys, key(tokens)], 1), torch.cat([values, value(tokens)], 1))

    ours, theirs = vit.layers[0].attention, bert.encoder.layer[0].attention.self
    ours.forward = lambda tokens, *_, **__: (
        ours.o_proj(prefixed("image", tokens, ours.q_proj, ours.k_proj, ours.v_proj)),
        None,
    )
    theirs.forward = lambda tokens, *_, **__: (
        prefixed("text", tokens, theirs.query, theirs.key, theirs.value),
        None,
    )
    ids = first_text(method, batch)
    text = bert(ids, position_ids=torch.arange(ids.shape[1], device=ids.device)[None] + 3).pooler_output
    assert_towers(
        method, batch, vit(batch[method.encoders["image"].source][:1]).last_hidden_state[:, 0], text
    )


def merged(lab, name, batch, encoder):
    """The pretrained model with W + (alpha / rank) B A in place of each adapted weight."""
    model, adapted = pretrained(lab, name, batch), dict(encoder.model.named_parameters())
    paths = [key.removesuffix(".lora_A.default.weight") for key in adapted if "lora_A" in key]
    assert len(paths) == 2 * model.config.num_hidden_layers
    for path in paths:
        a, b = (adapted[f"{path}.lora_{factor}.default.weight"] for factor in "AB")
        model.get_submodule(path).weight.data += 6 / 2 * b @ a
    return model


def test_lora_equals_models_with_the_changes_merged_in(lab):
    method, batch = lab.method("method={name: lora, rank: 2, alpha: 6}")
    image, text = randomised(method).encoders.values()
    image = merged(lab, "vit", batch, image)(batch[image.source][:1]).last_hidden_state[:, 0]
    assert_towers(
        method, batch, image, merged(lab, "bert", batch, text)(first_text(method, batch)).pooler_output
    )

    method, batch = lab.method("method={name: lora, rank: 2, alpha: 6, backbone: vilt}")
    vilt = randomised(method).encoders["vilt"]
    ids, mask = batch[vilt.tokens]
    pooled = merged(lab, "vilt", batch, vilt)(ids, mask.long(), pixel_values=batch[vilt.pixels]).pooler_output
    torch.testing.assert_close(method(batch), method.head(pooled), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("tower", ["image", "text"])
def test_a_tower_that_is_not_adapted_comes_from_the_cache(lab, tower):
    method, batch = lab.method(f"method={{name: lora, towers: {tower}}}")
    both, full_batch = lab.method("method=lora")
    both.head.load_state_dict(method.head.state_dict())
    torch.testing.assert_close(method(batch), both(full_batch))  # adapters start at zero
    assert {name.split(".")[1] for name in method.state_dict() if name.startswith("encoders")} == {tower}


@pytest.mark.parametrize(
    ("method", "values"),
    [
        ("prompt_tuning", 2 * 8 * 16 + 33 * 3),
        ("prefix_tuning", 2 * 8 * 2 * 16 + 33 * 3),
        ("lora", 2 * 2 * 2 * 8 * 16 + 33 * 3),
        ("missing_prompts", 3 * 16 * 16 + 17 * 16 + 17 * 32 + 2 * 32 + 33 * 3),
    ],
)
def test_only_adapters_and_the_head_are_trained(lab, method, values):
    assert sum(value.numel() for value in lab.method(f"method={method}")[0].trained().values()) == values


@pytest.mark.parametrize("kind", ["input", "attention"])
def test_missing_prompts_equal_transformers_layers_fed_by_hand(lab, kind):
    options = f"method={{name: missing_prompts, kind: {kind}, length: 4, depth: 2}}"
    method, batch = lab.method(options, "missing.ratio=0.6", rows=12)
    for marked, case in enumerate(("complete", "no_image", "no_text")):
        assert method.prompts[case].sum(-1).tolist() == [[16 * (n == marked) for n in range(4)]] * 2
    model = pretrained(lab, "vilt", batch)
    model.pooler, cases, logits = randomised(method).vilt.model.pooler, set(), []
    for row in range(12):
        ids, mask = (part[row] for part in batch[method.vilt.tokens])
        case, ids, pixels = "complete", ids[mask][None], batch[method.vilt.pixels][row][None]
        if not batch.has_text[row]:
            case, ids = "no_text", ids.new_tensor([[2, 3]])
        if not batch.has_image[row]:
            case, pixels = "no_image", torch.ones_like(pixels)
        cases.add(case)
        tokens, _ = model.embeddings(
            ids, torch.ones_like(ids), None, pixels, torch.ones_like(pixels[:, 0]), None, None
        )
        for layer, prompt in zip(model.encoder.layer, method.prompts[case][:, None], strict=True):
            if kind == "input":
                tokens = layer(torch.cat([prompt, tokens], 1))[0]
                continue
            own = layer.attention.attention
            own.forward = lambda x, *_, own=own, prompt=prompt: (
                attend(
                    own.query(x),
                    torch.cat([prompt[:, :2], own.key(x)], 1),
                    torch.cat([prompt[:, 2:], own.value(x)], 1),
                ),
            )
            tokens = layer(tokens)[0]
        logits.append(method.head(model.pooler(model.layernorm(tokens[:, 8 if kind == "input" else 0 :]))))
    assert len(cases) == 3
    torch.testing.assert_close(method(batch), torch.cat(logits), rtol=1e-4, atol=1e-5)

    lone = batch.select(~batch.has_text)
    cross_entropy(method(lone), lone.labels).backward()
    assert [case for case, prompt in method.prompts.items() if prompt.grad.any()] == ["no_text"]


@pytest.mark.parametrize("aggregator", ["fedavg", "fedavgm"])
def test_each_prompt_is_averaged_by_the_clients_rows_of_its_case(lab, monkeypatch, aggregator):
    sent, plain = [], LocalTraining.run

    def spy(self, broadcast, private, rows, *rest):
        result = plain(self, broadcast, private, rows, *rest)
        sent.append((broadcast, result.shared, [gap_of(row) for row in rows]))
        return result

    monkeypatch.setattr(LocalTraining, "run", spy)
    gaps = "missing={client_ratios: [0, 0.25, 1], image_share: 0}"
    run = lab.train("method=missing_prompts", gaps, "federation.rounds=1", f"aggregator={aggregator}")
    for name, gap in (("prompts.complete", None), ("prompts.no_text", "text")):
        total = sum(gaps.count(gap) for *_, gaps in sent)
        mean = sum(shared[name] * gaps.count(gap) / total for _, shared, gaps in sent)
        torch.testing.assert_close(run.weights[name], mean.cpu())
    assert torch.equal(run.weights["prompts.no_image"], sent[0][0]["prompts.no_image"].cpu())
