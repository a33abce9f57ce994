"""Signals, crashes, full disks and damaged files: nothing is lost."""

import errno
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import maml_analysis as ma
from maml_analysis.errors import RunWarning, WorkerError
from maml_analysis.learning.memory import memory_limit
from maml_analysis.store.files import locked
from maml_analysis.workers.pool import Workers
from tests.builders import ROOT, SMALL, TINY, checkpoint_bytes, flags, timeless
from tests.processes import is_gone, logged_iterations, start, wait_for

pytestmark = pytest.mark.usefixtures("no_figures")
FAULTY = f"{ROOT}/tests/user_envs.py:Faulty"
KILLS = int(os.environ.get("KILLS", "2"))


def assert_same(run, reference):
    assert checkpoint_bytes(run) == checkpoint_bytes(reference)
    assert timeless(run.metrics).equals(timeless(reference.metrics))


@pytest.mark.parametrize("algo", ["maml-trpo", "anil-ppo"])
@pytest.mark.slow
def test_kill_9_at_random_moments(algo, tiny, tmp_path):
    settings = TINY | {"algo": algo, "num_iterations": 25 * KILLS, "save_every": 3}
    folder, rng = tmp_path / "killed", np.random.default_rng(0)
    words = flags(**settings, out=folder)
    for _ in range(KILLS):
        goal = logged_iterations(folder) + rng.integers(1, 8)
        with start("train", *words) as process:
            wait_for(lambda goal=goal: logged_iterations(folder) >= goal)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        assert process.wait() == -signal.SIGKILL
        words = flags(resume=folder, workers=1)
    assert_same(ma.train(resume=folder, workers=1), tiny(**settings))


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_saves_the_last_iteration_and_says_how_to_go_on(sign, tiny, tmp_path):
    folder = tmp_path / "my run"
    with start(
        "train", *flags(**TINY | {"num_iterations": 9999}, save_every=9999, out=folder)
    ) as process:
        wait_for(lambda: logged_iterations(folder) >= 3)
        with pytest.raises(ma.InputError, match="another process is writing"):
            ma.train(resume=folder)
        assert set(ma.adaptation(folder, **SMALL)["checkpoint"]) == {0}
        process.send_signal(sign)
        output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (130, False)
    assert f"train --resume '{folder}'" in output
    saved = ma.load_run(folder).checkpoints[-1]
    assert saved >= max(2, logged_iterations(folder) - 1)
    resumed = ma.train(resume=folder, num_iterations=saved + 1, workers=1)
    assert timeless(resumed.metrics).equals(timeless(tiny(num_iterations=saved + 1).metrics))


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_process_outlives_its_parent_while_an_environment_hangs(sign, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTS", str(tmp_path))
    (tmp_path / "hang").touch()
    with start(
        "train", *flags(**TINY | {"workers": 2}, env=FAULTY, out=tmp_path / "run")
    ) as process:
        wait_for((tmp_path / "hanging").exists)
        children = process.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if sign == signal.SIGINT else os.kill)(process.pid, sign)
        output = process.communicate(timeout=60)[0]
    assert len(children) >= 2
    wait_for(lambda: all(map(is_gone, children)), seconds=30)
    if sign == signal.SIGINT:
        assert (process.returncode, "Traceback" in output) == (130, False), output


@pytest.mark.slow
def test_a_dead_workers_job_is_retried(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTS", str(tmp_path))
    reference = tiny("calm", env=FAULTY)
    (tmp_path / "die").touch()
    assert_same(tiny(env=FAULTY, workers=2), reference)
    assert (tmp_path / "died").exists()


@pytest.mark.slow
def test_a_job_that_always_kills_its_worker_is_given_up():
    with Workers(2) as workers, pytest.raises(WorkerError, match="3 times"):
        workers.run([partial(os._exit, 1)] * 2)


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_full_disk_at_any_write(writes, tiny, tmp_path, monkeypatch, command):
    settings, real, calls = (
        TINY | {"num_iterations": 4, "save_every": 2},
        os.fsync,
        iter(range(writes)),
    )

    def filling(descriptor):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        status, output = command("train", *flags(**settings, out=tmp_path / "full"))
    assert (status, "No space left" in output) == (1, True)
    assert_same(ma.train(resume=tmp_path / "full", workers=1), tiny(**settings))


@pytest.mark.parametrize("damage", [lambda b: b[:100], lambda b: b"", lambda b: b[:-1] + b"\x01"])
def test_a_damaged_checkpoint_is_named_and_resume_goes_back(damage, tiny):
    run, reference = tiny("run", save_every=1), tiny(save_every=1)
    last = run.path / "checkpoints/iter_000002.safetensors"
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(ma.InputError, match=r"iter_000002.*damaged"):
        ma.adaptation(run)
    with pytest.warns(RunWarning, match="iter_000002"):
        ma.train(resume=run, workers=1)
    last.with_suffix(".damaged").unlink()
    assert_same(run, reference)


def edit_record(run, **changes):
    path = run.path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_resume_refuses_changes_and_warns_of_another_simulator(tiny):
    run = tiny(inner_lr=0.1)
    with pytest.raises(ma.InputError, match=r"inner_lr is 0\.1, not 0\.3"):
        ma.train(resume=run, inner_lr=0.3)
    with pytest.raises(ma.InputError, match="already has 2"):
        ma.train(resume=run, num_iterations=1)
    with locked(run.path), pytest.raises(ma.InputError, match="another process"):
        ma.train(resume=run)
    edit_record(run, versions={"mujoco": "2.0"})
    with pytest.warns(RunWarning, match="mujoco 2.0"):
        ma.train(resume=run, **TINY)
    edit_record(run, format_version=3)
    with pytest.raises(ma.InputError, match="format version 3"):
        ma.load_run(run.path)


def test_two_analyses_at_once_and_one_that_leaves_the_run_untouched(run, tmp_path):
    before = sorted(run.path.rglob("*"))
    expected = ma.adaptation(run, out=tmp_path / "elsewhere", **SMALL)
    assert sorted(run.path.rglob("*")) == before
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: ma.adaptation(run, **SMALL), range(4)))
    assert run.table("adaptation").equals(expected)
    with pytest.raises(ma.InputError, match="--out"):
        ma.adaptation(run, out=run.path / "config.json" / "below")


@pytest.mark.parametrize("redirect", ["| head -1", "2>&- >&-"])
@pytest.mark.slow
def test_the_work_goes_on_when_nobody_reads_its_output(redirect, tmp_path):
    env = f"{ROOT}/tests/user_envs.py:Chatty"
    words = flags(**TINY | {"save_every": 1}, env=env, out=tmp_path)
    line = shlex.join([sys.executable, "-m", "maml_analysis", "train", *words])
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{line} {redirect}"], check=True)
    assert ma.load_run(tmp_path).checkpoints == [0, 1, 2]


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**20, "job/step/memory.max": "max"}),
        ("4:memory:/hidden\n3:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": 2**20}),
    ],
)
def test_the_memory_limit_is_the_one_that_applies(listing, files, tmp_path, monkeypatch):
    for name, text in {"../../../proc/self/cgroup": listing, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert memory_limit(tmp_path) == 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    with pytest.raises(ma.InputError, match="memory"):
        ma.train(out=tmp_path / "run")


@pytest.mark.slow
def test_a_worker_that_grows_lives_on():
    def grow():
        vars(sys).setdefault("ballast", []).append(bytearray(b"x") * 200_000_000)
        time.sleep(1.1)  # loky looks at a worker's memory once a second.
        return os.getpid()

    with Workers(2) as workers:
        assert len(set(workers.run([grow] * 8))) == 2
