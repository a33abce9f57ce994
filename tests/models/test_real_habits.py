"""Models and batches as people have them: padded, stateful, wrapped, pruned, tied and noisy."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune, rnn

import maml_analysis as ma
from tests.models.test_modules import Masked, by_hand, two, value
from tests.pooling import POOLED


def cka(*arguments, **options):
    return value(*arguments, measures="cka_linear", **options)


class Encoder(nn.Module):
    """As long as it is wide."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, input_ids, attention_mask=None):
        return self.block(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)


class MarksReal(Encoder):
    def forward(self, tokens, mask):
        return super().forward(tokens, mask)


class MarksPadding(Encoder):
    def forward(self, tokens, mask):
        return super().forward(tokens, ~mask)


class ByItsIds(Encoder):
    def forward(self, tokens):
        return super().forward(tokens, tokens != 0)


def sentences(side="right"):
    torch.manual_seed(1)
    lengths = torch.cat([torch.full((8,), 8), torch.randint(1, 9, (24,))])  # A first batch without.
    real = torch.arange(8) < lengths[:, None]
    real = real if side == "right" else real.flip(1)
    return torch.randint(1, 20, (32, 8)) * real, real


def unpadded(net, tokens, real):
    return [
        Encoder.forward(net, x[r][None], r[r][None])[0] for x, r in zip(tokens, real, strict=True)
    ]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pool", POOLED)
def test_only_real_positions_count(pool, side):
    (a, b), (tokens, real) = two(Encoder), sentences(side)
    expected = by_hand(*(POOLED[pool](unpadded(net, tokens, real)) for net in (a, b)))
    pairs = zip(tokens.split(8), real.long().split(8), strict=True)
    batches = [{"input_ids": x, "attention_mask": m, "labels": x[:, 0]} for x, m in pairs]
    assert cka(a, b, batches, "block", pool=pool) == expected


def test_without_a_pool_the_paddings_content_does_not_count():
    (a, b), (tokens, real) = two(Encoder), sentences()
    assert cka(a, b, (tokens, real)) == pytest.approx(cka(a, b, (tokens + 7 * ~real, real)))


def test_what_a_mask_of_another_name_marks_is_tried_or_told():
    tokens, real = sentences()
    expected = by_hand(*(POOLED["mean"](unpadded(net, tokens, real)) for net in two(Encoder)))
    assert cka(*two(MarksReal), (tokens, real), "block", pool="mean") == expected
    assert cka(*two(MarksPadding), (tokens, ~real), "block", pool="mean") == expected
    assert cka(*two(ByItsIds), tokens, "block", pool="mean", mask=lambda x: x != 0) == expected


class Striding(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.halve = nn.Embedding(20, 4), nn.Conv1d(4, 4, 2, 2)

    def forward(self, input_ids, attention_mask):
        return self.halve(self.embed(input_ids).mT)


class ZeroingAndStriding(Striding):
    def forward(self, input_ids, attention_mask):
        return self.halve((self.embed(input_ids) * attention_mask[..., None]).mT)


@pytest.mark.parametrize("make", [Striding, ZeroingAndStriding])
def test_padding_that_a_mask_no_longer_describes_is_refused(make):
    with pytest.raises(ma.InputError, match="'halve' has padding, and other positions"):
        cka(*two(make), sentences(), pool="mean")


@pytest.mark.parametrize("mask", [lambda x: (x != 0).T, lambda x: x[:, 1:] != 0, "mask"])
def test_a_mask_that_fits_nothing_is_refused(mask):
    with pytest.raises(ma.InputError, match="mask"):
        cka(*two(ByItsIds), sentences()[0], "block", pool="mean", mask=mask)


class Swallowing(Encoder):
    def forward(self, input_ids, attention_mask=None, **others):
        return self.embed(input_ids)


class Additive(Encoder):
    def forward(self, tokens, mask):
        return super().forward(tokens, mask.flatten(1)[:, -8:] == 0)


def test_a_mask_is_read_in_any_form_or_refused():
    tokens, real = sentences()
    expected = by_hand(*(POOLED["mean"](unpadded(net, tokens, real)) for net in two(Encoder)))
    for mask in (real.log(), real.log()[:, None], real.log()[..., None]):
        assert cka(*two(Additive), (tokens, mask), "block", pool="mean") == expected
    with pytest.raises(ma.InputError, match="not one flag for each position"):
        cka(*two(Additive), (tokens, real.log()[:, None].repeat(1, 8, 1)), pool="mean")
    with pytest.raises(ma.InputError, match="may want it as attention_mask"):
        cka(*two(Swallowing), {"input_ids": tokens, "attn": real}, pool="mean")


class Towers(Encoder):
    def forward(self, one, other):
        return super().forward(**one)[:, 0] * super().forward(**other)[:, 0]


class NamedTowers(Towers):
    def forward(self, left, right, first_mask, second_mask):
        sides = (
            {"input_ids": x, "attention_mask": m}
            for x, m in [(left, first_mask), (right, second_mask)]
        )
        return super().forward(*sides)


def test_each_of_two_sequences_of_one_length_has_its_own_mask():
    sides = sentences(), [each.roll(5, 0) for each in sentences()]
    expected = [
        ma.compare(*(POOLED["mean"](unpadded(net, *side)) for net in two(Encoder)))
        for side in sides
    ]
    inputs = tuple({"input_ids": x, "attention_mask": real} for x, real in sides)
    assert cka(*two(Towers), inputs, "block", pool="mean") == pytest.approx(expected, abs=2e-6)
    inputs = tuple(x for pair in zip(*sides, strict=True) for x in pair)
    with pytest.raises(ma.InputError, match="mask="):
        cka(*two(NamedTowers), inputs, "block", pool="mean")
    told = {"pool": "mean", "mask": lambda batch: {"left": batch[2], "right": batch[3]}}
    assert cka(*two(NamedTowers), inputs, "block", **told) == pytest.approx(expected, abs=2e-6)


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(20, 8), nn.LSTM(8, 8, batch_first=True)

    def forward(self, tokens, lengths):
        return self.lstm(rnn.pack_padded_sequence(self.embed(tokens), lengths, True, False))[1][0][
            0
        ]


def test_packed_sequences_count_to_their_own_lengths():
    (a, b), (tokens, real) = two(Packing), sentences()
    rows = (
        [net.lstm(net.embed(x[r]))[0] for x, r in zip(tokens, real, strict=True)] for net in (a, b)
    )
    expected = by_hand(*map(POOLED["mean"], rows))
    assert cka(a, b, (tokens, real.sum(1)), "lstm", pool="mean") == expected


def test_units_are_followed_through_a_gate_or_told():
    (a, b), x = two(lambda: nn.Sequential(nn.Conv1d(3, 8, 1), nn.GLU(1))), torch.randn(80, 3, 20)
    assert cka(a, b, x, "1", pool="mean") == by_hand(a(x).mean(2), b(x).mean(2))
    a, b = nn.Tanh(), nn.Softplus()
    with pytest.raises(ma.InputError, match="unit_axis"):
        cka(a, b, x, pool="mean")
    assert cka(a, b, x, pool="mean", unit_axis=1) == by_hand(a(x).mean(2), b(x).mean(2))


def few_shot():
    return nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)
    )


def test_batch_statistics_are_used_on_request_and_unused_running_ones_refused():
    (a, b), x = two(few_shot), 3 + torch.randn(40, 2, 6)
    ours, theirs = (copy.deepcopy(net).train()(x) for net in (a, b))
    assert cka(a, b, x, "4", batch_statistics=True) == by_hand(ours, theirs)
    assert cka(a, b, x, "4", batch_statistics=False) == by_hand(a(x), b(x))
    shares = ma.attribute_modules(a, b, lambda net: net.eval()(x)[:, 0], batch_statistics=True)
    assert shares["gain"].sum() == pytest.approx((theirs - ours)[:, 0].mean().item(), abs=1e-6)
    for call in (
        lambda: cka(a, b, x),
        lambda: ma.attribute_modules(a, b, lambda net: net(x).sum()),
    ):
        with pytest.raises(ma.InputError, match=r"never updated.*batch_statistics=True"):
            call()
    assert not a[1].running_mean.any() and not a[1]._forward_pre_hooks


class Merging(nn.Linear):
    """As loralib's: `eval` adds the update to the weights, and `train` takes it off."""

    def __init__(self):
        super().__init__(4, 3)
        self.update, self.merged = nn.Parameter(torch.zeros(3, 4)), False

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += self.update * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.update.T)


def state(net):
    tensors = {name: x.tolist() for name, x in net.state_dict().items()}
    return tensors, [(each.training, getattr(each, "merged", None)) for each in net.modules()]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_model_that_changes_itself_is_read_rightly_and_left_as_it_was(is_quantised):
    torch.manual_seed(0)
    last = torch.ao.quantization.FakeQuantize() if is_quantised else nn.Tanh()
    a, x = nn.Sequential(Merging(), last), torch.randn(50, 4)
    b = copy.deepcopy(a)
    b[0].update.data.normal_()
    states, (ours, theirs) = (state(a), state(b)), (copy.deepcopy(net).eval()(x) for net in (a, b))
    assert cka(a, b, x, "1") == by_hand(ours, theirs)
    shares = ma.attribute_modules(a, b, lambda net: net(x)[:, 0], ["0.update"])
    assert shares["gain"].tolist() == pytest.approx([(theirs - ours)[:, 0].mean().item()])
    assert (state(a), state(b)) == states


def test_a_backward_pass_can_still_be_run_afterwards():
    (a, b), x = two(lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))), torch.randn(9, 4)
    loss = b(x).sum()
    cka(a, b, x, controls=True)
    loss.backward()
    assert b[0].weight.grad.any()


class Scaling(nn.Module):
    def __init__(self):
        super().__init__()
        self.module, self.scale = nn.Linear(4, 3), nn.Parameter(torch.randn(3))

    def forward(self, x):
        return self.module(x) * self.scale


def test_only_known_wrappers_are_looked_through():
    (a, b), x = two(Scaling), torch.randn(20, 4)
    assert cka(a, b, x, "") == by_hand(a(x), b(x))
    shares = ma.attribute_modules(a, b, lambda net: net(x).sum())
    assert shares["layer"].tolist() == ["scale", "module"]
    assert cka(nn.DataParallel(a), b, x) == by_hand(a.module(x), b.module(x))


class ByTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.Embedding(3, 4)

    def forward(self, x, task_labels=None):
        return x if task_labels is None else x * self.heads(task_labels)


def test_the_caller_says_which_parts_of_a_batch_the_model_gets():
    (a, b), x, (y, t) = two(ByTask), torch.randn(30, 4), torch.randint(3, (2, 30))
    for batch in [(x, y, t), (x, y), {"x": x, "task": t}]:
        with pytest.raises(ma.InputError, match="arguments="):
            cka(a, b, [batch], "")
    assert cka(a, b, [(x, y, t)], "", arguments=lambda b: b[::2]) == by_hand(a(x, t), b(x, t))
    with pytest.raises(ma.InputError, match="arguments="):
        cka(*two(lambda: Masked(4, 3)), [(x, x > 0, y)])


def test_one_batch_in_a_list_is_never_taken_for_two():
    (a, b), x = two(lambda: nn.Linear(4, 3)), torch.randn(30, 4)
    for y in (torch.randn(30, 2), torch.ones(30, 4, dtype=int), torch.ones(30)):
        assert cka(a, b, [x, y]) == cka(a, b, (x, y)) == by_hand(a(x), b(x))
    for inputs in ([x, x + 1], x.split(10)):
        with pytest.raises(ma.InputError, match=r"iter\(inputs\)"):
            cka(a, b, inputs)


class Dropping(nn.Linear):
    def forward(self, x):
        return functional.dropout(super().forward(x), 0.5)


class Erratic(nn.Linear):
    draws = torch.Generator()

    def forward(self, x):
        return super().forward(x + torch.randn(x.shape, generator=self.draws))


def test_both_models_get_the_same_noise_or_are_refused():
    a, x = Dropping(4, 9), torch.randn(60, 4)
    assert cka(a, copy.deepcopy(a), iter(x.split(20))) == pytest.approx([1])
    with pytest.raises(ma.InputError, match="another result each time"):
        cka(*two(lambda: Erratic(4, 3)), x)


class Tempered(nn.Linear):
    temperature = 1.0

    def forward(self, x):
        return super().forward(x) / self.temperature


def test_an_attribution_is_refused_unless_its_ends_are_the_two_models():
    (a, b), x = two(lambda: Tempered(4, 1)), torch.randn(30, 4)
    batches = iter(x.split(10))
    with pytest.raises(ma.InputError, match="does not repeat"):
        ma.attribute_modules(a, b, lambda net: sum(net(each).sum() for each in batches))
    with pytest.raises(ma.InputError, match="bfloat16"):
        ma.attribute_modules(copy.deepcopy(a).bfloat16(), b, lambda net: net(x.to(net.weight)))
    b.temperature = 0.5
    with pytest.raises(ma.InputError, match="temperature"):
        ma.attribute_modules(a, b, lambda net: net(x))


def pruned(net):
    prune.l1_unstructured(net[0], "weight", 0.5)
    return net


def normed(net, norm=parametrizations.weight_norm):
    with warnings.catch_warnings(action="ignore"):
        norm(net[0])
    return net


CHANGES = [pruned, normed, lambda net: normed(net, nn.utils.weight_norm)]


@pytest.mark.parametrize("ends", [(0, 1), (1,), (0,)], ids=str)
@pytest.mark.parametrize("change", [*CHANGES, pytest.param(torch.compile, marks=pytest.mark.slow)])
def test_reworked_weights_and_compiled_models_give_the_plain_ones_results(change, ends):
    def make():
        return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    plain, nets, x = two(make), list(two(make)), torch.randn(30, 4)
    for end in ends:
        nets[end] = change(nets[end])
        plain[end][0].weight.data = getattr(nets[end], "_orig_mod", nets[end])[0].weight.detach()
    ours, expected = (ma.attribute_modules(*pair, lambda net: net(x)) for pair in (nets, plain))
    assert ours["layer"].tolist() == ["0", "2"]
    assert ours["gain"].tolist() == pytest.approx(expected["gain"].tolist(), abs=1e-6)
    assert cka(*nets, x, controls=True)[:2] == pytest.approx(cka(*plain, x)[:2], abs=1e-5)


def test_tied_layers_are_named_together():
    def make():
        net = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.Linear(3, 5))
        net[2].weight = net[0].weight
        return net

    def layers(*chosen):
        table = ma.attribute_modules(*two(make), lambda net: net(torch.arange(5))[:, 0], *chosen)
        return table["layer"].tolist()

    assert (layers(), layers(["2"])) == (["0 + 2", "1"], ["2 + 0", "(the rest)"])


@pytest.mark.parametrize("scale", [1e9, 1e-12, 1e25])
def test_minibatch_cka_is_the_same_at_any_scale(scale):
    (a, b), x = two(lambda: nn.Linear(6, 5, bias=False)), torch.randn(400, 6)
    usual, scaled = (
        value(a, b, iter(each.split(200)), measures="cka_minibatch") for each in (x, scale * x)
    )
    assert scaled == pytest.approx(usual, abs=1e-5)


def test_with_more_units_than_samples_the_debiased_value_is_given_too():
    a, b = two(lambda: nn.Conv2d(3, 8, 3))
    few, many = (ma.compare_modules(a, b, torch.randn(n, 3, 5, 5)) for n in (8, 100))
    assert few["measure"].tolist() == [*many["measure"], "cka_linear_debiased"]


def test_a_table_of_the_same_layers_has_a_heat_map():
    (a, b), x = two(lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))), torch.randn(30, 4)
    table = ma.compare_modules(a, b, x, measures="cka_linear", controls=True)
    drawn = ma.heat_map(table).axes[0].images[0].get_array()
    assert drawn.T.ravel().tolist() == pytest.approx(table["value"].tolist())


def test_a_large_model_is_read_block_by_block():
    def make():
        blocks = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 1, 4, batch_first=True), 6, None, False
        )
        return nn.Sequential(nn.Linear(4, 4), blocks, nn.Dropout(), nn.Linear(4, 1))

    (a, b), x = two(make), torch.randn(30, 5, 4)
    blocks = ["0", *(f"1.layers.{n}" for n in range(6)), "3"]
    assert ma.compare_modules(a, b, x, measures="cka_linear")["layer"].tolist() == blocks
    shares = ma.attribute_modules(a, b, lambda net: net(x).sum(), orders=4)
    assert shares["layer"].tolist() == blocks


def test_what_a_layer_gains_alone_is_its_least_squares_fit():
    torch.manual_seed(0)
    before = nn.Sequential(nn.Linear(3, 2, bias=False), nn.Linear(2, 1, bias=False)).double()
    x = torch.randn(50, 3).double()
    y = x @ torch.randn(3, 1).double()

    def fit(net):
        optimizer = torch.optim.LBFGS(net.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss():
            optimizer.zero_grad()
            (error := functional.mse_loss(net(x), y)).backward()
            return error

        optimizer.step(loss)

    def score(net):
        return -((net(x) - y) ** 2)

    fit(after := copy.deepcopy(before))
    table = ma.attribute_modules(before, after, score, fine_tune=fit)
    hidden, start = before[0](x).detach(), score(before).mean().item()
    left = (hidden @ torch.linalg.lstsq(hidden, y).solution - y).square().mean().item()
    assert table["alone"].tolist() == pytest.approx([-start, -left - start], abs=1e-5)
    assert (table["alone_low"] < table["alone"]).all()
    with pytest.raises(ma.InputError, match=r"changed 1\.weight"):
        ma.attribute_modules(before, after, score, fine_tune=lambda net: fit(net.requires_grad_()))
    with pytest.raises(ma.InputError, match="must train the model that it gets"):
        ma.attribute_modules(before, after, score, fine_tune=lambda net: None)


def test_a_layer_that_was_frozen_is_tuned_alone_too_and_no_gradient_is_left():
    (before, after), x = (
        two(lambda: nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))),
        torch.randn(9, 3),
    )
    after[0].requires_grad_(False).load_state_dict(before[0].requires_grad_(False).state_dict())

    def step(net):
        with torch.enable_grad():
            net(x).sum().neg().backward()
        torch.optim.SGD(net.parameters(), 0.01).step()
        return net

    table = ma.attribute_modules(before, after, lambda net: step(net)(x), fine_tune=step)
    assert (table["alone"] > 0).all() and before[1].weight.grad is None


def test_a_layer_after_unpacking_counts_to_each_length():
    class Tagger(Packing):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(8, 3)

        def forward(self, tokens, lengths):
            packed = rnn.pack_padded_sequence(self.embed(tokens), lengths, True, False)
            return self.head(rnn.pad_packed_sequence(self.lstm(packed)[0], True)[0])

    (a, b), (tokens, real) = two(Tagger), sentences()
    rows = (net(tokens, real.sum(1))[real] for net in (a, b))
    assert cka(a, b, (tokens, real.sum(1)), "head", pool="samples") == by_hand(*rows)


def test_torchs_transformer_has_a_mask_for_each_side():
    (a, b), real = two(lambda: nn.Transformer(8, 2, 1, 1, 8, batch_first=True)), sentences()[1]
    batch = dict(zip(("src", "tgt"), torch.randn(2, 32, 8, 8), strict=True))
    masks = {"src": ~real, "memory": ~real, "tgt": ~real.roll(5, 0)}
    batch |= {f"{side}_key_padding_mask": mask for side, mask in masks.items()}
    rows = (net(**batch)[~masks["tgt"]] for net in (a, b))
    assert cka(a, b, batch, "decoder", pool="samples") == by_hand(*rows)
