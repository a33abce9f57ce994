"""Pretrained models, against activations that are gathered and pooled here by hand."""

import copy
import sys
import types

import pytest
import torch
from torch import nn

import maml_analysis as ma
from tests.pooling import POOLED

# torchvision's compiled operators are not used, and do not load beside every build of PyTorch.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("_meta_registrations")
import higher  # noqa: E402
import loralib  # noqa: E402
import peft  # noqa: E402
import timm  # noqa: E402
import transformers as hub  # noqa: E402

BERT = "distilbert/distilbert-base-uncased"
TEXT = "a slow film that earns its quiet ending although the first hour drags on and on"
SENTENCES = [" ".join(TEXT.split()[k % 5 :][: 2 + 7 * k % 11]) for k in range(24)]


def nudged(model, size=0.5):
    torch.manual_seed(0)
    other = copy.deepcopy(model)
    for parameter in other.parameters():
        if parameter.ndim > 1:
            parameter.data += size * parameter.std() * torch.randn_like(parameter)
    return other


def gathered(model, names, batches, rows_of):
    """For each layer, every sample's [position, unit]."""
    found = {name: [] for name in names}
    for batch in batches:

        def keep(name, output, batch=batch):
            first = output if isinstance(output, torch.Tensor) else output[0]
            found[name] += rows_of(name, first.clone(), batch)

        hooks = [
            model.get_submodule(k).register_forward_hook(lambda m, i, o, k=k: keep(k, o))
            for k in names
        ]
        with torch.no_grad():
            model.eval()(**batch)
        for hook in hooks:
            hook.remove()
    return found


def check(first, second, batches, rows_of, layers=None, pools=POOLED, inner=None):
    """The layers that were compared."""
    sides = None
    for pool in pools:
        table = ma.compare_modules(first, second, batches, layers, "cka_linear", pool=pool)
        names = table["layer"].tolist()
        sides = sides or [gathered(k, names, batches, rows_of) for k in (first, inner or second)]
        expected = [ma.compare(*(POOLED[pool](side[k]) for side in sides)) for k in names]
        assert table["value"].tolist() == pytest.approx(expected, abs=1e-5, nan_ok=True), pool
        assert any(each < 0.999 for each in expected)
    return names


def tokenized(name, side="right"):
    tokenizer = hub.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return [tokenizer(SENTENCES[k : k + 8], padding=True, return_tensors="pt") for k in (0, 8, 16)]


def real_tokens(name, output, batch):
    if output.ndim == 2:
        return list(output[:, None])
    mask = batch["labels"] != -100 if name.startswith("decoder") else batch["attention_mask"]
    return [x[real == 1] for x, real in zip(output, mask, strict=True)]


def test_distilbert_with_right_padding():
    tuned = hub.AutoModelForSequenceClassification.from_pretrained(
        f"{BERT}-finetuned-sst-2-english"
    )
    first, batches = hub.AutoModel.from_pretrained(BERT), tokenized(BERT)
    blocks = check(first, tuned.distilbert, batches, real_tokens)
    assert blocks == ["embeddings", *(f"transformer.layer.{k}" for k in range(6))]
    inner = [f"transformer.layer.5.{k}" for k in ("attention", "attention.q_lin", "ffn.activation")]
    check(first, tuned.distilbert, batches, real_tokens, inner, ["mean"])


@pytest.mark.filterwarnings("error::maml_analysis.errors.RunWarning")
def test_distilgpt2_with_left_padding():
    model = hub.AutoModel.from_pretrained(name := "distilbert/distilgpt2")
    blocks = check(model, nudged(model, 0.1), tokenized(name, "left"), real_tokens)
    assert blocks == ["wte", *(f"h.{k}" for k in range(6)), "ln_f"]


def test_gpt2_as_long_as_it_is_wide():
    torch.manual_seed(0)
    config = hub.GPT2Config(n_embd=16, n_layer=2, n_head=2, vocab_size=50)
    batches = [{"input_ids": torch.randint(50, (16, 16))}]
    layers = ["h.0", "h.1.attn", "h.1.attn.c_proj", "h.1.mlp.act", "h.1.mlp", "ln_f"]
    first, second = hub.GPT2Model(config), hub.GPT2Model(config)
    check(first, second, batches, lambda name, x, batch: list(x), layers)


def test_t5_whose_targets_are_as_long_as_its_inputs_and_padded_otherwise():
    model = hub.AutoModelForSeq2SeqLM.from_pretrained(name := "google-t5/t5-small")
    batches = tokenized(name)
    for batch in batches:
        batch["labels"] = batch["input_ids"].where(batch["attention_mask"] == 1, -100).roll(3, 0)
    layers = [f"{side}.block.{k}" for side in ("encoder", "decoder") for k in (0, 5)]
    check(model, other := nudged(model, 0.1), batches, real_tokens, layers)
    usual = ma.compare_modules(model, other, batches, measures="cka_linear", pool="mean")
    assert set(layers) < set(usual["layer"]) and len(usual) < 20


def test_a_mixture_of_experts():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    config = hub.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    first, second = hub.MixtralModel(config), hub.MixtralModel(config)
    check(first, second, tokenized(BERT), real_tokens, ["layers.0", "layers.1"], ["mean"])


def pictures(side):
    torch.manual_seed(0)
    coarse = torch.randn(12, 3, 4, 4)
    return nn.functional.interpolate(coarse, side, mode="bilinear").split(6)


def by_channel(name, output, batch):
    return list(output.reshape(*output.shape[:2], -1).mT)


def test_dinov2():
    model = hub.AutoModel.from_pretrained("facebook/dinov2-small")
    batches = [{"pixel_values": x} for x in pictures(56)]
    assert len(check(model, nudged(model), batches, lambda name, x, batch: list(x))) == 14


def test_timms_resnet18():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    blocks = check(model, nudged(model), [{"x": x} for x in pictures(64)], by_channel)
    assert blocks[3:7] == ["maxpool", "layer1.0", "layer1.1", "layer2.0"] and len(blocks) == 14


def test_convnext_with_as_many_channels_as_rows():
    torch.manual_seed(0)
    config = hub.ConvNextConfig(
        num_stages=2, hidden_sizes=[8, 4], depths=[2, 2], layer_scale_init_value=1.0
    )
    first, second = hub.ConvNextModel(config), hub.ConvNextModel(config)
    layers = [
        k for k, m in first.named_modules() if isinstance(m, nn.LayerNorm | nn.Linear | nn.Conv2d)
    ]

    def rows_of(name, x, batch):
        is_last = ".layers." in name and not name.endswith("dwconv")
        return by_channel(name, x.movedim(-1, 1) if is_last else x, batch)

    batches = [{"pixel_values": x} for x in pictures(32)]
    check(first, second, batches, rows_of, layers)
    check(first, second, batches, by_channel, [f"encoder.stages.{k}.layers.1" for k in (0, 1)])


def test_a_lora_model_against_its_base():
    torch.manual_seed(0)
    base, batches = hub.AutoModel.from_pretrained(BERT), tokenized(BERT)
    config = peft.LoraConfig(target_modules=["q_lin", "v_lin"], init_lora_weights=False)
    start = peft.get_peft_model(copy.deepcopy(base), config)
    assert len(check(base, start, batches, real_tokens, inner=start.get_base_model())) == 7
    tuned = copy.deepcopy(start)
    tuned.transformer.layer[2].attention.v_lin.lora_B["default"].weight.data *= 3

    def score(model):
        return model.eval()(**batches[0])[0][:, 0, 0]

    shares = ma.attribute_modules(start, tuned, score).query("gain != 0")
    assert shares["layer"].tolist() == ["transformer.layer.2"]
    assert shares["gain"].item() == pytest.approx((score(tuned) - score(start)).mean().item(), 1e-4)


def test_loralib_is_left_unmerged():
    torch.manual_seed(0)
    before, x = nn.Sequential(loralib.Linear(4, 3, r=2), nn.Linear(3, 1)), torch.randn(20, 4)
    after = copy.deepcopy(before)
    after[0].lora_B.data.normal_()
    weights, gain = after[0].weight.clone(), (after(x) - before(x)).mean().item()
    shares = ma.attribute_modules(before, after, lambda net: net(x))
    assert shares["gain"].tolist() == pytest.approx([gain, 0], abs=1e-6)
    assert after[0].weight.equal(weights) and not after[0].merged


def test_a_model_that_higher_adapted():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(50, 4)
    with higher.innerloop_ctx(model, torch.optim.SGD(model.parameters(), 0.5)) as (fast, optimizer):
        optimizer.step(fast(x).square().mean())
        table = ma.compare_modules(model, fast, x, "2", "cka_linear", controls=True)
        adapted, floor = table["value"]
        assert adapted == pytest.approx(ma.compare(model(x), fast(x)), abs=1e-5) and floor < adapted
        shares = ma.attribute_modules(model, fast, lambda net: net(x).square().sum(1))
        gain = (fast(x).square() - model(x).square()).sum(1).mean().item()
        assert shares["gain"].sum() == pytest.approx(gain, abs=1e-6)
