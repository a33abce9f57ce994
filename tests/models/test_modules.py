"""`compare_modules` and `attribute_modules` on plain PyTorch models."""

import copy
import runpy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import maml_analysis as ma
from maml_analysis.measures.catalogue import MEASURES
from maml_analysis.measures.moments import FROM_SUMS
from maml_analysis.measures.representation import Representation
from maml_analysis.measures.shapley import coalitions, shapley_values, shares
from maml_analysis.models import accumulating, summing
from maml_analysis.models.arguments import tensors_in
from tests.builders import ROOT


@pytest.fixture
def nets():
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(1, 3, 3),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(3),
        nn.Dropout(),
        nn.Flatten(),
    )
    first = nn.Sequential(*layers, nn.Linear(48, 5))
    first(torch.randn(9, 1, 6, 6))
    second = copy.deepcopy(first)
    second[5].weight.data.normal_()
    return first, second, torch.randn(100, 1, 6, 6)


def test_only_the_changed_layer_differs_and_the_models_are_untouched(nets):
    first, second, images = nets
    table = ma.compare_modules(first, second, images.numpy(), measures="relative_change")
    assert table.query("value > 0")["layer"].tolist() == ["5"]
    assert len(table) == 6
    assert all(module.training and not module._forward_hooks for module in first.modules())
    assert first[2].num_batches_tracked == 1


def test_a_convolution_is_read_before_an_in_place_activation(nets):
    first, second, images = nets
    second[0].bias.data += 1
    table = ma.compare_modules(first, second, images, "0", ["cka_linear", lambda x, y: x.min()])
    assert table["value"].tolist() == pytest.approx([1, first[0](images).min().item()])


def test_a_module_that_runs_twice_is_listed_twice():
    shared = nn.Tanh()
    net = nn.Sequential(shared, nn.Linear(3, 3), shared)
    table = ma.compare_modules(net, net, torch.randn(9, 3), measures="relative_change")
    assert table["layer"].tolist() == ["0", "1", "0#2"]


def test_an_unknown_layer_lists_the_names(nets):
    with pytest.raises(ma.InputError, match=r"'conv'.*0, 1, 2, 3, 4, 5"):
        ma.compare_modules(*nets, layers=["conv"])


class Tokens(nn.Module):
    """Samples first outside, and positions first inside."""

    def __init__(self, kind):
        super().__init__()
        self.embed, self.out = nn.Embedding(20, 8), nn.Linear(8, 3)
        self.middle = nn.LSTM(8, 8) if kind == "lstm" else nn.TransformerEncoderLayer(8, 2, 16)

    def layers(self, tokens):
        middle = self.middle(self.embed(tokens).transpose(0, 1))
        middle = middle[0] if isinstance(middle, tuple) else middle
        return middle.transpose(0, 1), self.out(middle.mean(0))

    def forward(self, tokens):
        return self.layers(tokens)[1]


def two(make):
    torch.manual_seed(0)
    return make().eval(), make().eval()


def value(*arguments, **options):
    return ma.compare_modules(*arguments, **options)["value"].tolist()


def by_hand(x, y, *names):
    return pytest.approx([ma.compare(x, y, name) for name in names or ["cka_linear"]], abs=2e-6)


@pytest.mark.parametrize("kind", ["lstm", "attention"])
@pytest.mark.parametrize("batch_size", [None, 1, 6, 7])
def test_a_sequence_first_layer_equals_its_activations_by_hand(kind, batch_size):
    a, b = two(lambda: Tokens(kind))
    tokens = torch.randint(20, (36, 6))  # A batch of 6 is as long as a sequence.
    inputs = DataLoader(TensorDataset(tokens, tokens[:, 0]), batch_size) if batch_size else tokens
    x, y = a.layers(tokens)[0], b.layers(tokens)[0]
    assert value(a, b, inputs, "middle", "cka_linear") == by_hand(x, y)
    assert value(a, b, inputs, "middle", "cka_linear", pool="mean") == by_hand(x.mean(1), y.mean(1))


LAYERS = {
    "attention": (lambda: nn.TransformerEncoderLayer(8, 2, 16), (12, 12, 8), 1),
    "batch-first": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (12, 12, 8), 0),
    "lstm": (lambda: nn.LSTM(8, 5), (12, 12, 8), 1),
    "batch-first lstm": (lambda: nn.LSTM(8, 5, batch_first=True), (12, 12, 8), 0),
    "convolution": (lambda: nn.Conv2d(3, 4, 3), (12, 3, 6, 6), 0),
    "pointwise": (lambda: nn.Conv2d(3, 4, 1), (12, 3, 6, 6), 0),
    "linear": (lambda: nn.Linear(8, 4), (12, 8), 0),
}


@pytest.mark.parametrize(("make", "shape", "axis"), LAYERS.values(), ids=LAYERS)
def test_the_inputs_own_sample_axis_is_found_and_one_sample_is_refused(make, shape, axis):
    (a, b), inputs = two(make), torch.randn(shape)
    x, y = (tensors_in(net(inputs))[0].movedim(axis, 0) for net in (a, b))
    assert value(a, b, inputs, "", "cka_linear") == by_hand(x, y)
    assert value(a, b, iter(inputs.split(5, axis)), "", "cka_linear") == by_hand(x, y)
    with pytest.raises(ma.InputError, match="no axis of samples"):
        ma.compare_modules(a, b, inputs.select(axis, 0))


def test_attention_is_a_layer_and_masks_keep_their_own_axes():
    a, b = two(lambda: nn.TransformerEncoderLayer(8, 2, 16))
    x, causal = torch.randn(5, 5, 8), torch.ones(5, 5).triu(1).bool()
    padding = torch.arange(5) > torch.tensor([[4], [3], [2], [4], [1]])
    table = ma.compare_modules(a, b, (x, causal, padding), measures="cka_linear").set_index("layer")
    ours, theirs = (
        net.self_attn(x, x, x, padding, attn_mask=causal)[0].transpose(0, 1) * ~padding[..., None]
        for net in (a, b)
    )
    assert [table["value"]["self_attn"]] == by_hand(ours, theirs)


class Folding(nn.Module):
    def __init__(self, samples_first):
        super().__init__()
        self.linear, self.samples_first = nn.Linear(4, 3), samples_first

    def forward(self, x):
        return self.linear((x if self.samples_first else x.transpose(0, 1)).flatten(0, 1)).sum()


@pytest.mark.parametrize("samples_first", [True, False])
def test_positions_that_are_folded_among_the_samples_are_taken_out(samples_first):
    (a, b), batches = (
        two(lambda: Folding(samples_first)),
        [torch.randn(9, 5, 4), torch.randn(6, 2, 4)],
    )
    x, y = (torch.cat([net.linear(each).mean(1) for each in batches]) for net in (a, b))
    assert value(a, b, batches, measures="cka_linear", pool="mean") == by_hand(x, y)
    with pytest.raises(ma.InputError, match="pool='mean'"):
        ma.compare_modules(a, b, batches)


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


def test_a_model_that_mixes_its_samples_needs_the_axis_named():
    (a, b), x = two(lambda: Centring(4, 3)), torch.randn(20, 4)
    with pytest.raises(ma.InputError, match=r"mixes its entries.*sample_axis"):
        ma.compare_modules(a, b, x)
    assert value(a, b, x, measures="cka_linear", sample_axis=0) == by_hand(a(x), b(x))
    a, b = two(lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3, track_running_stats=False)))
    assert value(a, b, x, "1", "cka_linear") == by_hand(a(x), b(x))


@pytest.mark.parametrize(
    ("pool", "pooled"),
    [
        ("mean", lambda x: x.mean((2,))),
        ("max", lambda x: x.amax(2)),
        ("last", lambda x: x[..., -1]),
        ("samples", lambda x: x.mT.flatten(0, 1)),
    ],
)
def test_an_activation_after_a_convolution_is_pooled_over_positions(pool, pooled):
    # As many channels as positions, so that the shape gives nothing away.
    (a, b), x = two(lambda: nn.Sequential(nn.Conv1d(2, 5, 3), nn.Tanh())), torch.randn(30, 2, 7)
    assert value(a, b, x, "1", "cka_linear", pool=pool) == by_hand(pooled(a(x)), pooled(b(x)))


class Masked(nn.Linear):
    def forward(self, features, mask=None):
        return {"logits": super().forward(features if mask is None else features * mask)}


def test_labels_are_left_out_of_a_batch_and_masks_are_not():
    (a, b), x, y = two(lambda: Masked(4, 3)), torch.randn(20, 4), torch.arange(20)
    mask = (torch.rand(20, 4) > 0.3).float()
    plain, masked = (by_hand(a(x, m)["logits"], b(x, m)["logits"]) for m in (None, mask))
    ways = [
        ([x, y], plain),
        ([[x, y]], plain),
        ([{"image": x, "label": y}], plain),
        ((x, mask), masked),
        ({"mask": mask.numpy(), "features": x.double(), "label": y}, masked),
    ]
    for inputs, expected in ways:
        assert value(a, b, inputs, measures="cka_linear") == expected


class Joining(nn.Linear):
    def forward(self, parts):
        return super().forward(torch.cat(parts, 1))


def test_a_list_that_the_model_takes_whole_is_one_batch():
    (a, b), parts = two(lambda: Joining(4, 3)), list(torch.randn(2, 20, 2))
    assert value(a, b, parts, measures="cka_linear") == by_hand(a(parts), b(parts))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_each_model_runs_in_its_own_precision(dtype):
    (a, b), x = two(lambda: nn.Linear(4, 3)), torch.randn(50, 4)
    b.to(dtype)
    assert value(a, b, x, measures="cka_linear") == by_hand(a(x), b(x.to(dtype)))


@pytest.mark.parametrize(
    "measures", [list(FROM_SUMS), ["cka_linear", "cka_linear_debiased"]], ids=len
)
def test_sums_over_batches_equal_the_measures_of_all_samples(measures, monkeypatch):
    monkeypatch.setattr(accumulating, "_MOST_HELD", 500)
    monkeypatch.setattr(summing, "_SAMPLES_IN_A_CHUNK", 60)
    monkeypatch.setattr(accumulating.Accumulator, "_from_activations", None)
    a, b = two(lambda: nn.Sequential(nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 4)))
    # Far from zero, and sorted, so that the first batch is unlike the others.
    x = torch.randn(403, 3) + torch.linspace(-3, 3, 403)[:, None]
    for net in (a, b):
        net[2].bias.data += 30
    table = ma.compare_modules(a, b, DataLoader(x, 25), measures=measures, pairs="all")
    assert len(table) == 9 * len(measures)
    for row in table.itertuples():
        sides = (
            Representation(net[: int(k) + 1](x))
            for net, k in ((a, row.layer), (b, row.other_layer))
        )
        expected = MEASURES[row.measure](*sides)
        assert row.value == pytest.approx(expected, rel=1e-5, abs=1e-5, nan_ok=True), row


def test_minibatch_cka_of_one_batch_is_the_debiased_one_and_of_many_is_near_it():
    (a, b), x = two(lambda: nn.Sequential(nn.Linear(5, 40), nn.ReLU())), torch.randn(600, 5)
    exact = ma.compare(a(x), b(x), "cka_linear_debiased")
    assert value(a, b, x, "1", "cka_minibatch") == pytest.approx([exact], abs=1e-5)
    assert value(a, b, DataLoader(x, 33), "1", "cka_minibatch") == pytest.approx([exact], abs=0.02)


@pytest.mark.parametrize("scale", [1, 1e25])
def test_wide_layers_give_what_their_activations_do(scale):
    a, b = two(lambda: nn.Sequential(nn.Conv2d(1, 30, 3, bias=False), nn.ReLU(inplace=True)))
    x = scale * (2 + torch.randn(30, 1, 16, 16))
    names, sides = ("cka_linear", "relative_change", "cka_linear_debiased"), (a[0](x), b[0](x))
    assert value(a, b, DataLoader(x, 8), "0") == by_hand(*sides, *names)
    assert value(a, b, x, "0", "cka_minibatch") == by_hand(*sides, names[-1])


def test_summed_layers_may_have_unlike_numbers_of_positions(monkeypatch):
    monkeypatch.setattr(accumulating, "_MOST_HELD", 500)
    monkeypatch.setattr(summing, "_SAMPLES_IN_A_CHUNK", 60)
    (a, b), x = (
        two(lambda: nn.Sequential(nn.Conv1d(2, 3, 3), nn.Conv1d(3, 4, 3, 2))),
        torch.randn(90, 2, 9),
    )
    rows = [[net[:k](x).mT.flatten(0, 1) for net in (a, b)] for k in (1, 2)]
    expected = [ma.compare(*sides, k) for sides in rows for k in ("cka_linear", "relative_change")]
    assert value(a, b, DataLoader(x, 7), pool="samples") == pytest.approx(expected, abs=2e-6)


def test_unlike_models_get_all_pairs_a_floor_and_a_heat_map(nets):
    first, _, images = nets
    other = nn.Sequential(nn.Flatten(), nn.Linear(36, 9), nn.Tanh())
    state, weights = torch.get_rng_state(), other[1].weight.clone()
    table = ma.compare_modules(
        first, other, images, ["0", "5"], pairs="all", other_layers=["0", "2"], controls=True
    )
    assert state.equal(torch.get_rng_state()) and weights.equal(other[1].weight)
    grid = table.pivot(index=["layer", "other_layer"], columns="condition", values="value")
    assert (grid["other"] == grid["random_network"]).tolist() == [True, False, True, False]
    assert value(first, other, images, pairs=[("5", "2")]) == [grid["other"]["5", "2"]]
    panel = ma.heat_map(table).axes[0]
    np.testing.assert_array_equal(panel.images[0].get_array(), grid["other"].unstack())


class Gate(nn.Module):
    """Its layers are single numbers, so that a score can be any game of them."""

    def __init__(self, count, value):
        super().__init__()
        self.parts = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(count))
        for part in self.parts:
            nn.init.constant_(part.weight, value)

    def numbers(self):
        return np.array([part.weight.item() for part in self.parts])


def test_attribution_matches_the_glove_game():
    # One left glove and two right ones make one pair: the shares are 2/3, 1/6 and 1/6.
    before, after = Gate(4, 0.0), Gate(4, 1.0)
    after.parts[3].weight.data.zero_()

    def pairs(net):
        left, *right, _ = net.numbers()
        return min(left, sum(right))

    table = ma.attribute_modules(before, after, pairs)
    assert table["layer"].tolist() == [f"parts.{n}" for n in range(4)]
    assert table["gain"].tolist() == pytest.approx([2 / 3, 1 / 6, 1 / 6, 0])
    assert table["low"].isna().all() and not before.numbers().any()
    grouped = ma.attribute_modules(before, after, pairs, {"left": ["parts.0"]})
    assert dict(grouped[["layer", "gain"]].to_numpy()) == {"left": 0.5, "(the rest)": 0.5}

    weights = np.array([1.0, 2.0, 4.0, 5.0])
    each = ma.attribute_modules(before, after, lambda net: torch.tensor(weights * pairs(net)))
    expected = stats.ttest_1samp(weights * 2 / 3, 0).confidence_interval()
    assert each.loc[0, ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_sampled_values_cover_the_exact_ones_at_their_stated_rate():
    rng, players = np.random.default_rng(0), [str(n) for n in range(9)]
    weights = dict(zip(players, rng.normal(size=9), strict=True))

    def coalition_value(some):
        return np.array([np.tanh(0.3 + sum(weights[k] for k in sorted(some)))])

    exact = shapley_values(players, {some: coalition_value(some) for some in coalitions(players)})
    covered = []
    for seed in range(100):
        found = shares(players, coalition_value, np.random.default_rng(seed))
        assert found.values.sum() == pytest.approx(sum(exact.values()).item())
        missed = np.abs(found.values - [exact[k] for k in players])
        covered.append(missed < stats.t.ppf(0.975, len(found.draws) - 1) * found.errors)
    assert 0.92 < np.mean(covered) < 0.98

    def score(net):
        return np.tanh(0.3 + net.numbers() @ list(weights.values()))

    table = ma.attribute_modules(Gate(9, 0.0), Gate(9, 1.0), score)
    truth = np.ravel([exact[k] for k in players])
    assert table["error"].all() and ((table["low"] < truth) & (truth < table["high"])).sum() >= 8


def test_a_layers_buffers_go_with_it_and_a_shuffled_loader_stays_aligned():
    before = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    before[0].running_mean += 0.5
    after, x = copy.deepcopy(before), torch.randn(30, 2)
    after[0].running_mean += 1

    def outputs(net):
        return torch.cat([net(batch) for batch in DataLoader(x, 7, shuffle=True)])

    table = ma.attribute_modules(before, after, outputs)
    shift = -before[1].weight.sum().item()
    np.testing.assert_allclose(table[["low", "high"]], [[shift] * 2, [0, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda a, x: ma.compare_modules(a, a, TensorDataset(x)), "DataLoader"),
        (lambda a, x: ma.compare_modules(a, a, []), "no batch"),
        (lambda a, x: ma.compare_modules(a, a, x[:, :, :4]), "cannot run on the first batch"),
        (lambda a, x: ma.compare_modules(a, a, x, pool="avg"), "unknown pool"),
        (lambda a, x: ma.attribute_modules(a, nn.Linear(1, 1), len), "one architecture"),
        (lambda a, x: ma.attribute_modules(a, a, lambda net: net(x)), "one for each example"),
        (lambda a, x: ma.attribute_modules(a, a, len, ["1"]), "layer with parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(call, cause, nets):
    with pytest.raises(ma.InputError, match=cause):
        call(nets[0], nets[2])


def test_the_digits_example_finds_where_the_gain_is(capsys):
    path = ROOT / "examples/fine_tune_digits.py"
    names = runpy.run_path(str(path))
    accuracies = [
        (names[k](names["x"]).argmax(1) == names["y"]).float().mean() for k in ("before", "after")
    ]
    gains = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()[-3:]]
    assert sum(gains) == pytest.approx((accuracies[1] - accuracies[0]).item(), abs=1e-4)
    assert sum(gains) > 0.2 and len(path.read_text().splitlines()) < 40
