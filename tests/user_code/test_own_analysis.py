"""One function from a run and its tasks to a table."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

import maml_analysis as ma
from maml_analysis import testing
from maml_analysis.analyses.own.presentation import labels_of
from maml_analysis.study import execute
from tests.builders import ADAPTATION, ROOT, SETTINGS

EXAMPLE = f"{ROOT}/examples/weight_change.py:weight_change"
FILE = '''
import pandas as pd
import maml_analysis as ma


class Step(ma.InnerStep):
    def step(self, policy, params, batch, names, scale):
        return {name: params[name] * (1 - 0.1 * scale) for name in names}


def goal_x(run, tasks):
    """Where is the goal?"""
    return pd.DataFrame({"task": range(len(tasks)), "value": [1 * t.params[0] for t in tasks]})


def bias(run, tasks):
    """How large is the head's bias?"""
    return pd.DataFrame({"task": range(len(tasks)), "value": run.policy().head.bias.norm().item()})
'''


def table_of(**columns):
    def made_up(run, tasks):
        """What is it?"""
        return pd.DataFrame({"task": range(len(tasks)), "value": 1.0} | columns)

    return made_up


def test_the_example_keeps_the_contract_and_is_a_command(anil, command):
    testing.check_analysis(EXAMPLE)
    status, printed = command(
        "analyse", EXAMPLE, "--run", anil.path, "--n-tasks", 3, "--workers", 1
    )
    means = anil.table("weight_change").groupby("layer")["value"].mean()
    assert status == 0 and "How far does one step move" in printed
    assert means["hidden1"] == means["hidden2"] == 0 < means["head"]
    assert (anil.path / "analysis/weight_change.png").exists()
    assert anil.figure("weight_change").axes[0].get_ylabel() == "weight change"


def test_the_contract_catches_the_usual_slips():
    def unseeded(run, tasks):
        """What is it?"""
        return table_of(value=np.random.default_rng().random(3))(run, tasks)

    def partly(run, tasks):
        """What is it?"""
        return table_of()(run, tasks[:1])

    def silent(run, tasks):
        return table_of()(run, tasks)

    for function, cause in ((unseeded, "again"), (partly, "every task"), (silent, "docstring")):
        with pytest.raises(AssertionError, match=cause):
            testing.check_analysis(function)


def test_in_a_study_it_gets_what_the_built_in_ones_get(tmp_path, no_figures):
    def scaled(run, tasks, factor=1):
        """Is <b>it</b> large?"""
        size = factor * (1 + run.config.seed / 100) * (5 if run.config.algo == "anil-vpg" else 1)
        return pd.DataFrame({"task": range(len(tasks)), "value": size})

    plan = {"methods": ["maml-vpg", "anil-vpg"], "seeds": 3, "settings": SETTINGS}
    done = ma.run_study(
        plan | {"analyses": [{scaled: {"n_tasks": 2, "factor": 2}}]}, tmp_path, workers=1
    )
    stored = ma.load_study(tmp_path)  # With no code of its own.
    assert len(stored.table("scaled")) == 2 * 3 * 2
    assert list(stored.summary("scaled")["value"]) == pytest.approx([2.02, 10.1])
    assert (
        "Is <b>it</b> large?\n  It is higher for ANIL-VPG than for MAML-VPG, by 8.08"
        in done.findings()
    )
    assert "Is &lt;b&gt;it" in (tmp_path / "report.html").read_text()
    assert {path.suffix for path in tmp_path.glob("[fs]*/*/scaled.*")} == {
        ".png",
        ".pdf",
        ".csv",
        ".md",
        ".tex",
    }


def test_editing_it_computes_it_again_and_trains_nothing(
    study, tmp_path, monkeypatch, no_comparison_figures
):
    """Also where one file holds it, another analysis and the inner step."""
    (file := tmp_path / "mine.py").write_text(FILE)
    entries = [{"adaptation": ADAPTATION}, f"{file}:goal_x", f"{file}:bias"]
    plan = {"methods": [{"algo": "maml-vpg", "inner": f"{file}:Step"}], "analyses": entries}
    assert study(**plan)[0] == 0
    before, done, analyse = (
        ma.load_study(tmp_path / "out").table("goal_x"),
        [],
        execute.run_analysis,
    )
    monkeypatch.setattr(execute, "run_training", None)
    monkeypatch.setattr(
        execute, "run_analysis", lambda name, *a, **k: (done.append(name), analyse(name, *a, **k))
    )
    file.write_text(FILE.replace("1 * t.params", "30 * t.params"))
    assert study(**plan)[0] == 0 and done == [f"{file}:goal_x"] * 2
    assert np.allclose(
        ma.load_study(tmp_path / "out").table("goal_x")["value"], 30 * before["value"]
    )
    file.write_text(FILE.replace("0.1 * scale", "0.2 * scale"))
    status, printed = study(**plan)
    assert status == 2 and "has changed" in printed


def test_at_each_checkpoint_the_run_is_as_it_was_then(tiny, no_figures):
    def bias(run, tasks):
        sizes = run.policy().head.bias, ma.adapt_to(run, tasks[0], steps=0).head.bias
        return pd.DataFrame({"task": [0, 1], "value": [each.sum() for each in sizes]})

    run = tiny(save_every=1)
    table = ma.analyse(run, bias, checkpoint="all", n_tasks=2, workers=1)
    expected = [run.policy(k).head.bias.sum().item() for k in (0, 0, 1, 1, 2, 2)]
    assert list(table["value"]) == expected and len(set(expected)) == 3
    assert run.figure("bias_over_training").axes[0].get_xlabel() == "training iteration"


def test_its_own_columns_come_back_as_they_were_and_are_drawn(tiny):
    def odd(run, tasks):
        texts = ["=1+1", "NA", "007", "1,5", "'a", "$x$"]
        cells = [(n, text, size) for n in range(len(tasks)) for text in texts for size in (0.5, 2)]
        table = pd.DataFrame(cells, columns=["task", "word", "size"])
        return table.assign(value=range(len(table)), extra=np.random.random(len(table)))

    run = tiny()
    table = ma.analyse(run, odd, n_tasks=2, workers=1)
    pd.testing.assert_frame_equal(run.table("odd"), table, check_dtype=False)
    assert "'=1+1" in (run.path / "analysis/odd.csv").read_text()
    assert labels_of(table.assign(method="m", seed=0)) == ["word", "size"]
    assert len(run.figure("odd").axes) == 6


def adaptation(run, tasks): ...


@pytest.mark.parametrize(
    ("function", "settings", "cause"),
    [
        (lambda run, tasks: None, {}, "needs a name"),
        (adaptation, {}, "cannot be named adaptation"),
        (partial(table_of(), 1), {}, "function of (run, tasks)"),
        (table_of(), {"n_task": 2}, "Did you mean 'n_tasks'"),
        (table_of(task=[1, 2, 3]), {}, "from 0 to 2, not 3"),
        (table_of(value=["a", "b", "c"]), {}, "one number"),
        (table_of(value=np.inf), {}, "finite"),
        (table_of(seed=1), {}, "column 'seed'"),
    ],
)
def test_what_cannot_be_stored_is_refused(run, function, settings, cause):
    with pytest.raises(ma.InputError, match=re.escape(cause)):
        ma.analyse(run, function, n_tasks=3, workers=1, **settings)
    assert not list(run.path.glob("analysis/*.csv"))


def test_labels_are_what_tells_a_tasks_rows_apart():
    rows = [
        {"seed": seed, "task": task, "goal": f"g{task}", "reached": task > 0, "step": step}
        | {"norm": seed + step / 7, "noise": seed + task / 3 + step / 11}
        for seed in range(2)
        for task in range(3)
        for step in range(2 + task)
    ]
    assert labels_of(pd.DataFrame(rows).assign(method="m", checkpoint=0, value=1)) == ["step"]
