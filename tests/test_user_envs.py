"""A user's own environment."""

import numpy as np
import pytest

import maml_analysis as ma
from tests.builders import ROOT, SMALL, TINY, checkpoint_bytes, flags

pytestmark = pytest.mark.usefixtures("no_figures")
FILE = ROOT / "tests/user_envs.py"


def test_reused_buffer_and_array_tasks():
    family = ma.make_family("tests.user_envs:Drift", max_path_length=3)
    episodes = family.rollout(family.sample_tasks(2), lambda obs: obs * 0 + [5, -0.5], 2)
    np.testing.assert_allclose(episodes.observations[1, 1], [[0, 0], [0.1, -0.05], [0.2, -0.1]])


def test_discrete_spaces_and_success():
    family = ma.make_family(f"{FILE}:Doors", max_path_length=2)
    episodes = family.rollout([ma.Task("task", -1), ma.Task("task", 0)], lambda _: [[0], [0]])
    assert episodes.success_rate().tolist() == [1, 0]
    assert episodes.observations[1, 0].tolist() == [[0, 1, 0], [0, 0, 1]]


def test_any_number_of_workers_gives_the_same_bits(tiny):
    one, two = (tiny(f"w{n}", env=f"{FILE}:Drift", workers=n) for n in (1, 2))
    assert checkpoint_bytes(one) == checkpoint_bytes(two)


def test_the_example_learns(tmp_path):
    env = f"{ROOT}/examples/windy_corridor.py:make"
    sizes = {"meta_batch_size": 8, "adapt_batch_size": 8, "hidden_sizes": (16,), "max_kl": 0.05}
    run = ma.train(env=env, num_iterations=10, workers=1, out=tmp_path, **sizes)
    assert run.config.max_path_length == 20
    returns = (
        ma.adaptation(run, n_tasks=10, adapt_steps=1, workers=1).groupby("step")["return"].mean()
    )
    assert returns[1] > returns[0] > run.metrics["pre_return"].iloc[0]


def test_code_that_a_run_names_is_imported_only_when_repeated(tiny, tmp_path, command):
    code, sign = tmp_path / "env.py", tmp_path / "imported"
    code.write_text(f"from tests.user_envs import Drift\nopen({str(sign)!r}, 'w').close()")
    run = tiny(env=f"{code}:Drift")
    sign.unlink()
    for words in (
        ["adaptation", "--run", run.path],
        ["train", "--resume", run.path],
        ["train", "--config", run.path / "config.json"],
    ):
        status, output = command(*words)
        assert (status, f"--env {code}:Drift" in output) == (2, True)
    assert not sign.exists()
    assert command("adaptation", "--run", run.path, *flags(env=f"{code}:Drift", **SMALL))[0] == 0
    assert sign.exists()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (f"{FILE}:NoTasks", "no method sample_tasks"),
        (f"{FILE}:WrongShape", "shape (3,), but observation_space has (1, 2)"),
        (f"{FILE}:NanReward", "non-finite reward"),
        (f"{FILE}:OldStep", "terminated, truncated"),
        (f"{FILE}:DictSpace", "Box or Discrete"),
        (f"{FILE}:Drfit", "Did you mean 'Drift'"),
        ("nowhere.py:make", "no file nowhere.py"),
        ("no_such_module:make", "cannot import"),
    ],
    ids=lambda value: value.rpartition("/")[2],
)
def test_a_faulty_environment_is_named_before_anything_is_written(env, message, command, tmp_path):
    status, output = command("train", "--env", env, "--out", tmp_path / "run")
    assert (status, message in output) == (2, True), output
    assert not (tmp_path / "run").exists()


def test_an_oracle_is_refused():
    with pytest.raises(ma.InputError, match="opaque"):
        ma.train(algo="oracle-trpo", env=f"{FILE}:Drift")


def test_an_exception_in_a_worker_arrives_with_its_traceback_and_task(command, tmp_path):
    status, output = command(
        "train", *flags(**TINY | {"workers": 2}, env=f"{FILE}:Raises", out=tmp_path)
    )
    assert status == 1
    assert all(part in output for part in ("the wheel came off", "user_envs.py", "in step", "goal"))
