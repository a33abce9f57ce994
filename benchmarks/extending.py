"""A user's own module and environment: their speed and memory, and whether they learn."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from timeit import timeit

import gymnasium
from torch import nn

import maml_analysis as ma
from benchmarks.measuring import NAVIGATION, Row, alternating, iteration_time, peak_gb
from tests.builders import ROOT

EXAMPLES = ROOT / "examples"
SQUARE = f"{EXAMPLES}/bright_square.py:BrightSquare"


def same_perceptron(shape: tuple[int, ...], outputs: int) -> nn.Module:
    hidden = nn.Linear(shape[0], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def trial() -> Row:
    env, vary = "HalfCheetah-v5", "model.opt.gravity.2=-15:-5"
    stock = gymnasium.make(env)

    def episodes() -> None:
        for _ in range(20):
            stock.reset()
            for _ in range(1000):
                stock.step(stock.action_space.sample())

    ours, theirs = alternating(
        lambda: timeit(lambda: ma.make_family(env, vary=vary), number=1),
        lambda: timeit(episodes, number=1),
        repeats=3,
    )
    name, detail = (
        "HalfCheetah's trial, over 20 stock episodes",
        f"{ours:.2f} s against {theirs:.2f} s",
    )
    return Row(name, ours / theirs, "x", at_most=1, detail=detail)


def rows() -> Iterator[Row]:
    yield trial()
    built_in, own = alternating(
        lambda: iteration_time(NAVIGATION, 7).total,
        lambda: iteration_time(NAVIGATION | {"network": same_perceptron}, 7).total,
        repeats=3,
    )
    detail = f"{own:.2f} s against {built_in:.2f} s"
    yield Row(
        "a user's module, over the built-in one", own / built_in, "x", at_most=1.5, detail=detail
    )
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, str(EXAMPLES / "own_study.py")]
        subprocess.run(script, cwd=folder, check=True, capture_output=True)
        table = ma.load_study(f"{folder}/runs/own-study").table("adaptation")
        worst = table.query("step == 1").groupby("seed")["return"].mean().min()
        yield Row("a residual module's return after one step, worst seed", worst, "", at_least=-20)

        program, run = [sys.executable, "-m", "maml_analysis"], f"{folder}/large"
        commands = [["train", "--num-iterations", "2", "--out", run]]
        commands += [
            [name, "--run", run, "--n-tasks", "4"] for name in ("adaptation", "rep-change")
        ]
        peak = max(peak_gb([*program, *words, "--env", SQUARE]) for words in commands)
        yield Row("96 x 96 x 3 pictures, peak memory of all processes", peak, " GB", at_most=4)

        small = ma.train(env=SQUARE, env_kwargs={"size": 24}, out=f"{folder}/small")
        first, last = (ma.adaptation(small, checkpoint=each, adapt_steps=1) for each in (0, None))
        before, after = (each.groupby("step")["success"].mean() for each in (first, last))
        detail = f"{after[0]:.0%} before adapting; untrained, {before[1]:.0%}"
        yield Row(
            "the bright square, success after one step", 100 * after[1], "%", 50, detail=detail
        )
