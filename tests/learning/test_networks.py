"""The built-in networks, and any feed-forward module as the policy."""

import copy
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import maml_analysis as ma
from maml_analysis.errors import RunWarning
from maml_analysis.store.run import state_of
from maml_analysis.testing import check_network
from tests import user_parts
from tests.builders import ROOT, SMALL, checkpoint_bytes, flags, problem
from tests.user_envs import Picture
from tests.user_parts import Attending, Residual

pytestmark = pytest.mark.usefixtures("no_figures")
FILE = ROOT / "tests/user_parts.py"
SCALED = {"algo": "cavia-trpo", "input_offset": (0.3,), "input_scale": (2.0, 5.0)}


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        ("mlp", {"activation": "relu"}),
        ("mlp", {"env": "tabular-mdp", "hidden_sizes": ()}),
        ("mlp", SCALED | {"layer_norm": True}),
        ("mlp", {"env": Picture}),
        ("conv", {"env": Picture}),
        ("conv", {"env": partial(Picture, (3, 9, 30)), "algo": "cavia-trpo"}),
        ("conv", {"env": partial(Picture, (12, 12)), "algo": "cavia-trpo"}),
        (Residual, SCALED),
        (Residual, {"env": Picture, "inner_lr": 1e-3}),
        (Attending, {}),
    ],
    ids=lambda value: str(value)[:40].partition(" at ")[0],
)
def test_a_network_keeps_its_contract(network, settings):
    check_network(network, **settings)


def test_layer_normalisation_is_torchs():
    method, params, _ = problem(layer_norm=True, double=False)
    plain = nn.Sequential(nn.Linear(2, 5), nn.LayerNorm(5), nn.Tanh())
    nn.utils.vector_to_parameters(
        torch.cat([value.flatten() for name, value in params.items() if name[:7] == "hidden1"]),
        plain.parameters(),
    )
    states = torch.linspace(-2, 2, 12).view(1, 6, 2)
    ours = method.policy.network.activations(method.policy.for_tasks(params, 1), states)
    torch.testing.assert_close(ours["hidden1"], plain(states))


def test_the_convolutions_are_torchs():
    module = problem(env=Picture, double=False)[0].policy.network._module
    pictures = torch.rand(2, 20, 26, 3)
    kernels = module.conv1.weight.view(8, 3, 4, 3).movedim(-1, 1)
    padded = nn.functional.pad(pictures.movedim(-1, 1), (0, 2, 0, 1))
    expected = nn.functional.conv2d(padded, kernels, module.conv1.bias, stride=(3, 4)).tanh()
    torch.testing.assert_close(module.conv1(pictures), expected.movedim(1, -1))


def test_a_module_takes_the_inner_step_that_plain_torch_would():
    method, params, experience = problem(network=Residual)
    batch = experience.batches[0].of_tasks(1)
    adapted = method.adapt(method.policy.for_tasks(params, 3), experience.batches[0])
    module, log_std = Residual((2,), 2).double().eval(), params.pop("readout.log_std")
    module.load_state_dict(params)
    pi = torch.distributions.Normal(module(batch.observations), log_std.exp())
    (-(pi.log_prob(batch.actions).sum(1) * batch.advantages * batch.weights).sum()).backward()
    torch.optim.SGD(module.parameters(), lr=0.3).step()
    torch.testing.assert_close({name: adapted[name][1] for name in params}, module.state_dict())


def test_a_module_goes_by_its_own_layer_names(tiny):
    run = tiny(network=Residual, algo="anil-trpo")
    shares = ma.attribution(run, **SMALL).groupby("layer", sort=False)["adapts"].all()
    assert shares.to_dict() == {"embed": False, "block": False, "readout": True}
    assert set(ma.rep_change(run, layers="head", measures="kl cca", **SMALL)["layer"]) == {
        "readout"
    }
    before, after = run.policy(), ma.adapt_to(run, [0.4, 0.4])
    table = ma.compare_modules(
        before, after, torch.ones(4, 2), ["block", "readout"], "relative_change"
    )
    assert (table["value"] > 0).tolist() == [False, True]
    own = Residual((2,), 2).eval()
    own.load_state_dict(state_of(run).params, strict=False)
    assert copy.deepcopy(before).act([0.1, 0.2]) == pytest.approx(
        own(torch.tensor([[0.1, 0.2]]))[0].tolist()
    )
    with pytest.raises(ma.InputError, match="Valid: all, body, head, embed, block, readout"):
        tiny("other", network=Residual, adapt_layers="hidden1")


def test_only_a_random_head_is_scaled_down(tiny):
    def chosen(shape, outputs):
        module = Residual(shape, outputs)
        module.readout.load_state_dict({"weight": torch.ones(2, 4), "bias": torch.ones(2)})
        return module

    def first(name, **settings):
        return state_of(tiny(name, num_iterations=0, **settings)).params

    plain = first("plain", network=Residual, head_scale=1)
    scaled = {k: v * (0.01 if k.startswith("readout") else 1) for k, v in plain.items()}
    torch.testing.assert_close(first("scaled", network=Residual), scaled)
    assert first("chosen", network=chosen)["readout.weight"].min() == 1


def test_the_default_rate_is_lowered_for_a_sensitive_network_alone(tiny):
    def rate(width, **settings):
        def make(shape, outputs):
            norm = nn.LayerNorm(width, elementwise_affine=False)
            return nn.Sequential(nn.Linear(2, width), norm, nn.Linear(width, outputs))

        settings |= {"network": make, "algo": "anil-trpo", "num_iterations": 0}
        return tiny(f"{width} {len(settings)}", **settings).config.inner_lr

    # The head's gradient is its input: unit variance in each unit, and 1 for the bias.
    # So the preset's 0.05 becomes 0.05 x 16 / 64, to two digits.
    assert (rate(8), rate(63), rate(63, inner_lr=0.1)) == (0.05, 0.013, 0.1)


def test_the_head_gives_the_outputs_and_one_that_is_everything_is_pointed_out(tiny):
    with pytest.warns(RunWarning, match="the head, layers, is the whole network"):
        run = tiny(network=user_parts.ActorCritic, algo="anil-vpg", num_iterations=0)
    params = state_of(run).params
    assert params["layers.1.weight"].abs().max() < 0.01 < params["value.weight"].abs().max()


def test_what_is_not_a_layer_still_adapts_or_stays_constant():
    network = problem(network=Attending)[0].policy.network
    assert network.layers == ("frozen", "blocks", "out")
    assert network.groups == ("position", "value", *network.layers)
    assert not any(name.startswith("frozen") for name in network.shapes)


@pytest.mark.slow
def test_a_module_gives_the_same_bits_on_any_workers_and_after_a_resume(tiny):
    sizes = {"network": Residual, "adapt_batch_size": 200, "max_path_length": 30, "save_every": 1}
    whole, half = tiny("whole", workers=2, **sizes), tiny("half", num_iterations=1, **sizes)
    resumed = ma.train(resume=half, num_iterations=2, workers=1)
    assert checkpoint_bytes(resumed) == checkpoint_bytes(whole)
    assert checkpoint_bytes(tiny(seed=1, num_iterations=0, network=Residual)) != checkpoint_bytes(
        half
    )


def test_a_run_imports_its_network_only_when_it_is_named_again(tiny, command):
    run, other = tiny(network=f"{FILE}:Residual"), tiny("other", network=Attending)
    for words in (["probe", "--run"], ["train", "--resume"]):
        status, output = command(*words, run.path)
        assert (status, f"--network {FILE}:Residual" in output) == (2, True)
    assert command("train", "--config", run.path / "config.json")[0] == 2
    with pytest.raises(ma.InputError, match="repeat it"):
        ma.load_run(run.path).policy()
    with pytest.raises(ma.InputError, match="keeps its settings"):
        ma.adaptation(run.path, network=Attending)
    with warnings.catch_warnings(action="error"):
        by_file = ma.adaptation(run.path, network=f"{FILE}:Residual", **SMALL)
        assert ma.adaptation(ma.load_run(run.path, network=Residual), **SMALL).equals(by_file)
    words = flags(run=run.path, network=f"{FILE}:Residual", other=other.path, **SMALL)
    assert "--other-network" in command("between-runs", *words)[1]
    assert set(ma.between_runs(run, other, **SMALL)["other_layer"]) == {"frozen", "blocks", "out"}


def test_frozen_weights_are_kept_with_the_run(tiny, tmp_path):
    def make(shape, outputs):
        body = nn.Linear(2, 3, bias=False).requires_grad_(False)
        body.weight.copy_(torch.from_numpy(np.load(tmp_path / "body.npy")))
        return nn.Sequential(body, nn.Linear(3, outputs))

    np.save(tmp_path / "body.npy", np.ones((3, 2)))
    run = tiny(network=make)
    whole, seen = tiny("whole", network=make, num_iterations=3), np.ones(2)
    acted, adapted = run.policy().act(seen), ma.adaptation(run, **SMALL)
    np.save(tmp_path / "body.npy", np.zeros((3, 2)))
    assert run.policy().act(seen).tolist() == acted.tolist()
    assert ma.adaptation(run, **SMALL | {"workers": 2}).equals(adapted)
    started = tiny("started", network=make, init_from=run.path, num_iterations=0)
    assert started.policy().act(seen).tolist() == acted.tolist()
    ma.train(resume=run, num_iterations=3, workers=1)
    assert checkpoint_bytes(whole).items() <= checkpoint_bytes(run).items()
    # As a run of format 1 is.
    (run.path / "constants.safetensors").unlink()
    with pytest.warns(RunWarning, match="frozen parameters have changed"):
        ma.adaptation(run, **SMALL)


def test_a_network_that_seeds_itself_is_refused(tiny):
    def make(shape, outputs):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 3), nn.Linear(3, outputs))

    with pytest.raises(ma.InputError, match="every seed would start from the same weights"):
        tiny(network=make)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda shape, n: nn.Sequential(nn.GRU(2, n)), "recurrent"),
        (lambda shape, n: nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, n)), "batch statistics"),
        (lambda shape, n: nn.Sequential(user_parts.Centring(2, n)), "batch statistics"),
        (lambda shape, n: nn.Sequential(user_parts.Noisy(2, n)), "random or keeps state"),
        (lambda shape, n: nn.Sequential(user_parts.Branching(2, n)), "control flow"),
        (lambda shape, n: nn.Sequential(nn.Linear(2, 5)), r"to \[7, 2\], and gave \[7, 5\]"),
        (lambda shape, n: nn.Sequential(nn.Linear(3, n)), r"failed on inputs of shape"),
        (lambda shape, n: nn.Linear(2, n), "no layer"),
        (lambda shape, n: None, "must return an nn.Module"),
        (nn.Linear(2, 2), "each seed needs a new module"),
        ("conv", "needs pictures"),
        ("mpl", "Did you mean 'mlp'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_module_that_cannot_work_is_refused_with_the_reason(make, reason, tiny, tmp_path):
    with pytest.raises(ma.InputError, match=reason):
        tiny(network=make)
    assert not (tmp_path / "tiny").exists()


def test_a_tensor_in_a_plain_attribute_is_kept_too(tiny, tmp_path):
    class Projecting(nn.Sequential):
        def __init__(self, shape, outputs):
            super().__init__(nn.Linear(2, 3), nn.Linear(3, outputs))
            self.matrix = torch.load(tmp_path / "matrix.pt")

        def forward(self, x):
            return super().forward(x @ self.matrix)

    torch.save(torch.eye(2), tmp_path / "matrix.pt")
    acted = (run := tiny(network=Projecting)).policy().act(np.ones(2))
    torch.save(-torch.eye(2), tmp_path / "matrix.pt")
    assert run.policy().act(np.ones(2)).tolist() == acted.tolist()
