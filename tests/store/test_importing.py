"""Other tools' checkpoints."""

import json
import zipfile

import pytest
import torch
from torch import nn

import maml_analysis as ma
from tests.builders import ROOT, SMALL

pytestmark = pytest.mark.usefixtures("no_figures")
REAL = ROOT.parent / "shared" / "old-checkpoints"
needs_real_files = pytest.mark.skipif(not REAL.is_dir(), reason="other tools' files are not here")


def perceptron(inputs, outputs, activation=nn.Tanh):
    torch.manual_seed(0)
    layers = (
        nn.Linear(inputs, 7),
        activation(),
        nn.Linear(7, 6),
        activation(),
        nn.Linear(6, outputs),
    )
    return nn.Sequential(*layers)


def renamed(net, *names):
    old = dict(zip("024", names, strict=True))
    return {old[key[0]] + key[1:]: value for key, value in net.state_dict().items()}


def assert_acts_as(folder, net):
    run = ma.load_run(folder)
    (task,) = ma.make_family(run.config.env).sample_tasks(1)
    states = torch.randn(5, net[0].in_features)
    torch.testing.assert_close(ma.adapt_to(run, task, steps=0)(states), net(states))
    assert ma.attribution(run, max_path_length=3, adapt_batch_size=2, **SMALL)["gain"].notna().all()
    return run.config


@pytest.mark.parametrize(
    ("env", "inputs", "outputs"),
    [("HalfCheetahVel-v2", 20, 6), ("AntPos-v1", 125, 8), ("TabularMDP-v0", 10, 5)],
)
def test_pytorch_maml_rl_layout(env, inputs, outputs, tmp_path, command):
    net = perceptron(inputs, outputs)
    tensors = renamed(net, "layer1", "layer2", "layer3")
    if "MDP" not in env:
        tensors = {"sigma": torch.zeros(outputs)} | renamed(net, "layer1", "layer2", "mu")
    torch.save(tensors, tmp_path / "policy.th")
    settings = {
        "env-name": env,
        "nonlinearity": "tanh",
        "fast-lr": 0.2,
        "num-batches": 9,
        "seed": None,
    }
    (tmp_path / "config.json").write_text(
        json.dumps(settings | {"num_workers": 7, "device": "gpu"})
    )
    status, output = command("import", tmp_path, "--out", tmp_path / "run")
    assert (status, "Assumed: the seed" in output) == (0, True), output
    assert assert_acts_as(tmp_path / "run", net).inner_lr == 0.2


def test_exploring_meta_maml(tmp_path, command):
    net = perceptron(2, 2, nn.ReLU)
    tensors = {"sigma": torch.zeros(2)} | renamed(net, "mean.0", "mean.2", "mean.4")
    (tmp_path / "model_checkpoints").mkdir()
    for name in ("model.pt", "model_checkpoints/model_25.pt"):
        torch.save(tensors, tmp_path / name)
    logged = {
        "activation": "tanh",
        "dataset": "Particles2D-v1",
        "inner_lr": 0.1,
        "algo": "maml_ppo",
    }
    (tmp_path / "logger.json").write_text(json.dumps({"config": logged}))
    assert command("import", tmp_path, "--out", tmp_path / "run")[0] == 0
    config = assert_acts_as(tmp_path / "run", net)
    assert (config.algo, config.inner_lr) == ("maml-ppo", 0.05)
    assert ma.load_run(tmp_path / "run").checkpoints == [25, 26]


def test_exploring_meta_anil_without_its_logger(tmp_path, command):
    net = perceptron(2, 2)
    torch.save(net[:4].state_dict(), tmp_path / "body.pt")
    torch.save(net[4].state_dict(), tmp_path / "head.pt")
    words = ("import", tmp_path, "--out", tmp_path / "run")
    status, output = command(*words)
    assert (status, "give --env and --inner-lr" in output) == (2, True)
    assert "log standard deviation" in command(*words, "--env", "navigation", "--inner-lr", 0.1)[1]
    assert assert_acts_as(tmp_path / "run", net).adapted_groups == ("head",)


def test_learn2learn_state_dict(tmp_path, command):
    net, path = perceptron(2, 2), tmp_path / "maml.pt"
    torch.save(
        {"module.sigma": torch.zeros(2)} | renamed(net, "module.a", "module.b", "module.c"), path
    )
    words = ("import", path, "--out", tmp_path / "run", "--inner-lr", 0.1)
    assert "give --env and --activation" in command(*words)[1]
    assert "does not fit" in command(*words, "--activation", "tanh", "--env", "ant-dir")[1]
    assert command(*words, "--activation", "tanh", "--env", "navigation")[0] == 0
    assert_acts_as(tmp_path / "run", net)
    assert ma.train(resume=tmp_path / "run", num_iterations=1, workers=1).checkpoints == [0, 1]


def test_an_import_gets_none_of_the_presets_for_training(tmp_path):
    def imported(env, inputs, outputs):
        net, path = perceptron(inputs, outputs), tmp_path / f"{inputs}.pt"
        tensors = renamed(net, "module.a", "module.b", "module.c")
        torch.save({"module.sigma": torch.zeros(outputs)} | tensors, path)
        with pytest.warns(UserWarning, match="assumed"):
            run = ma.import_run(
                path, tmp_path / str(inputs), env=env, activation="tanh", inner_lr=0.1
            )
        seen = torch.full((inputs,), 0.5)
        torch.testing.assert_close(run.policy()(seen), net(seen))
        return run.config

    assert not imported("tests.unit_envs:Furnace", 1, 1).map_actions
    config = imported("ml10", 39, 4)
    assert (config.baseline, config.adapt_path_length) == ("linear", 0)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda folder: {"weight": Trap(folder / "ran")}, "never loaded"),
        (lambda _: perceptron(9, 4).state_dict(), "9 inputs"),
        (lambda _: nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)).state_dict(), "not a plain"),
    ],
)
def test_unusable_files_are_refused_and_run_no_code(content, message, tmp_path, command):
    torch.save(content(tmp_path), tmp_path / "file.pt")
    status, output = command("import", tmp_path / "file.pt", "--out", tmp_path / "run")
    assert (status, message in output) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["file.pt"]


@needs_real_files
def test_the_real_navigation_policy_scores_what_its_author_saw(tmp_path, command):
    assert command("import", REAL / "pytorch-maml-rl/maml-2d-navigation", "--out", tmp_path)[0] == 0
    table = ma.adaptation(tmp_path, n_tasks=400, seed=90210, adapt_steps=1, workers=1)
    assert table.query("step == 1")["return"].mean() == pytest.approx(-13.2, abs=1.5)


@needs_real_files
def test_the_real_metaworld_policy_of_2020_is_refused(tmp_path, command):
    status, output = command("import", next(REAL.glob("exploring_meta/maml*")), "--out", tmp_path)
    assert (status, "9 inputs" in output) == (2, True)


def test_a_policy_for_a_gymnasium_id_is_imported_as_the_refusal_advises(tmp_path, command):
    tensors = renamed(perceptron(3, 1), "a", "b", "c") | {"sigma": torch.zeros(1)}
    torch.save(tensors, tmp_path / "policy.pt")
    words = "import", tmp_path / "policy.pt", "--env", "Pendulum-v1", "--out", tmp_path / "run"
    words += "--activation", "tanh", "--inner-lr", 0.1
    assert "--vary" in command(*words)[1]
    assert command(*words, "--vary", "g=2:12")[0] == 0
    assert ma.load_run(tmp_path / "run").config.vary == {"g": (2, 12)}


def test_a_stable_baselines3_model_is_named_for_what_it_is(tmp_path, command):
    with zipfile.ZipFile(tmp_path / "ppo.zip", "w") as archive:
        for name in ("data", "policy.pth", "_stable_baselines3_version"):
            archive.writestr(name, "")
    status, output = command("import", tmp_path / "ppo.zip", "--out", tmp_path / "run")
    assert (status, "Stable-Baselines3" in output, "compare_modules" in output) == (2, True, True)
