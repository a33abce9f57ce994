"""PPO on one task after another: what it learns and forgets, and what it leaves on disk."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import maml_analysis as ma
from maml_analysis import progress
from maml_analysis.api.analyses import analysed_for, run_analysis
from maml_analysis.errors import RunWarning
from maml_analysis.learning.parameters import as_one_task
from maml_analysis.sequences import alone, one_task
from maml_analysis.sequences.settings import SEQUENCES
from maml_analysis.sequences.setup import REMEDIES, set_up
from maml_analysis.store.checkpoints import save_checkpoint
from maml_analysis.store.run import state_of
from tests.builders import ROOT, SETTINGS, TINY, contents, flags
from tests.processes import start, wait_for
from tests.user_envs import Picture
from tests.user_parts import Residual

pytestmark = pytest.mark.usefixtures("no_figures")

GOALS = [[0.4, 0.4], [-0.4, -0.4], [0.4, -0.4]]
QUICK = {"learner": "ppo", "steps_per_task": 160, "eval_episodes": 2, "workers": 1}
QUICK["ppo_settings"] = {"batch_steps": 40, "ppo_epochs": 2, "minibatches": 2, "critic_epochs": 1}
THREE = QUICK | {"tasks": GOALS, "heads": "per-task"}
HOMEWARD = f"{ROOT}/examples/return_to_start.py:Homeward"


@pytest.fixture
def blank(tiny):
    return tiny(algo="untrained", activation="tanh")


def metrics(run, score="return"):
    return run.table("continual_metrics").query("score == @score").set_index("metric")["value"]


def tables(run, **settings):
    return run_analysis("continual", run, settings).tables


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        own = (each[name].drop(columns="remedy") for each in (first, second))
        pd.testing.assert_frame_equal(*own, check_exact=True)


@pytest.mark.slow
def test_ppo_learns_each_task_and_forgets_unless_it_rehearses(tiny):
    run = tiny(algo="untrained", max_path_length=20, hidden_sizes=(16, 16))
    settings = {"batch_steps": 400, "outer_lr": 0.01, "minibatches": 2, "ppo_epochs": 4}
    options = THREE | {"steps_per_task": 6000, "ppo_settings": settings, "eval_episodes": 20}
    found = {}
    for remedy in ("none", "rehearsal"):
        table = ma.continual(run, remedy=remedy, transfer=False, **options)
        found[remedy] = metrics(run)
        assert table.query("stage == 0")["return"].mean() < -12 < -5 < found[remedy]["learned"]
    assert found["rehearsal"]["forgetting"] < 0.3 * found["none"]["forgetting"]


@pytest.mark.parametrize("learner", ["inner", "ppo"])
@pytest.mark.parametrize("heads", ["shared", "per-task"])
def test_packnet_forgets_exactly_nothing(learner, heads, blank):
    options = THREE if learner == "ppo" else {"tasks": GOALS, "workers": 1}
    table = ma.continual(blank, remedy="packnet", **options | {"heads": heads})
    scores = table.pivot(index="stage", columns="eval_task", values="return").to_numpy()
    assert all(len(set(scores[task + 1 :, task])) == 1 for task in range(3))
    assert (scores[1:].diagonal() != scores[:-1].diagonal()).all()
    assert metrics(blank)["forgetting"] == 0
    assert not blank.table("continual_attribution")["value"].any()


@pytest.mark.slow
def test_each_remedy_acts_unless_its_penalty_is_zero(blank):
    options = THREE | {"transfer": False, "curve_points": 1}
    plain = tables(blank, **options)
    for remedy in [*list(REMEDIES)[1:], HOMEWARD]:
        assert_same(plain, tables(blank, remedy=remedy, penalty=0, **options))
        if remedy == "continual-backprop":
            continue  # No unit matures in so few steps.
        acting = ma.continual(
            blank, remedy=remedy, penalty=0.9 if remedy == "redo" else None, **options
        )
        assert not acting["return"].equals(plain["continual_matrix"]["return"]), remedy


@pytest.mark.parametrize("heads", ["shared", "per-task"])
def test_the_tables_tell_one_story(heads, blank):
    found = tables(blank, **THREE | {"heads": heads})
    matrix, curve = found["continual_matrix"], found["continual_curve"]
    scores = matrix.pivot(index="stage", columns="eval_task", values="return")
    along = curve.pivot(index="env_steps", columns="eval_task", values="return")
    assert along.index.tolist() == list(range(0, 481, 40))
    np.testing.assert_array_equal(along[::4], scores)
    assert curve.query("env_steps == 200")["trained_task"].tolist() == [1, 1, 1]

    shares = found["continual_attribution"]
    lost = [scores.loc[task + 1, task] - scores.loc[3, task] for task in (0, 1)]
    np.testing.assert_allclose(shares.groupby("eval_task")["value"].sum(), lost, atol=1e-12)
    assert shares.query("layer == 'head'")["value"].any() == (heads == "shared")
    drift = found["continual_drift"].query("stage == 3 and measure == 'cka_linear'")
    np.testing.assert_array_equal(shares["cka_linear"], drift["value"])

    within = found["continual_progress"]
    is_alike = (within["return"] == within["return_alone"]).groupby(within["stage"]).all()
    assert is_alike.tolist() == [True, False, False]
    assert metrics(blank)["learned"] == np.mean(np.diag(scores[1:]))


def test_a_layers_share_is_its_own_where_only_it_moved(blank):
    class OnlyTheSecond(ma.Remedy):
        def after_step(self, params, step):
            return params | {k: v for k, v in step.before.items() if k.startswith("hidden1")}

    shares = tables(blank, remedy=OnlyTheSecond, **THREE)["continual_attribution"]
    assert (shares["value"] == shares["lost"].where(shares["layer"] == "hidden2", 0)).all()
    assert shares["lost"].all()


def test_tasks_are_learned_alone_only_once(blank, monkeypatch):
    first = tables(blank, **THREE)["continual_progress"]
    monkeypatch.setattr(alone, "learn", None)
    again = tables(blank, remedy="ewc", **THREE | {"tasks": GOALS[::-1]})["continual_progress"]
    for task in range(3):
        ours, theirs = first[first["eval_task"] == task], again[again["eval_task"] == 2 - task]
        np.testing.assert_array_equal(ours["return_alone"], theirs["return_alone"])


@pytest.mark.parametrize("remedy", ["rehearsal", "packnet", "ewc"])
def test_a_resume_gives_the_same_bits(remedy, blank, tmp_path, monkeypatch):
    options = THREE | {"remedy": remedy, "heads": "shared", "transfer": False}
    whole = tables(blank, out=tmp_path / "whole", **options)
    updates, limit = [], 12

    def interrupt_once():
        updates.append(1)
        if len(updates) == limit:
            raise KeyboardInterrupt

    monkeypatch.setattr(one_task, "check_cancelled", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        tables(blank, out=tmp_path / "cut", **options)
    assert_same(whole, tables(blank, out=tmp_path / "cut", **options))
    assert len(updates) - limit == 7  # The last task, its probe, and two refreshers.
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


@pytest.mark.slow
def test_a_killed_command_goes_on_and_its_checkpoints_can_be_analysed(blank, tmp_path, command):
    settings = {"learner": "ppo", "n_tasks": 4, "steps_per_task": 3200, "orders": 2}
    words = ["continual", *flags(run=blank.path, **settings, transfer="no", remedy="l2")]
    process = start(*words, "--out", tmp_path / "killed", "--workers", 2)
    wait_for(lambda: any(tmp_path.glob("killed/*/*/checkpoints/iter_000002*")))
    process.kill()
    process.communicate()
    assert not (tmp_path / "killed/continual_matrix.csv").exists()
    for out in ("killed", "whole"):
        status, printed = command(*words, "--out", tmp_path / out, "--workers", 1)
        assert status == 0
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")

    stages = ma.load_run(printed.partition("as a run folder: ")[2].splitlines()[0])
    assert stages.checkpoints == [0, 1, 2, 3, 4]
    assert stages.metrics["env_steps"].diff().dropna().between(3100, 3300).all()
    similarity = ma.between_runs(stages, other_checkpoint=2, n_tasks=2, workers=1)
    assert similarity.query("layer == other_layer == 'hidden1'")["value"].between(0.5, 1).all()
    assert stages.policy(2).act(np.zeros((1, 2))).shape == (1, 2)


def test_work_on_disk_is_not_used_for_other_code_or_parameters(blank, tiny, tmp_path):
    path = shutil.copy(ROOT / "examples/return_to_start.py", tmp_path / "mine.py")
    options = THREE | {"remedy": f"{path}:Homeward", "penalty": 5, "transfer": False}
    first = ma.continual(blank, **options)
    path.write_text(path.read_text().replace("sum() / 2", "sum() * 20"))
    second = ma.continual(blank, **options)
    assert not second.equals(first)
    save_checkpoint(blank.path, replace(state_of(tiny("other", activation="tanh")), iteration=0))
    assert not ma.continual(blank, **options)["return"].equals(second["return"])


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "bandit-k3-n4", "max_path_length": 1},
        {"env": "tabular-mdp", "algo": "cavia-ppo"},
        {"env": "cheetah-dir", "algo": "metasgd-vpg"},
        {"env": f"{ROOT}/examples/windy_corridor.py:make", "algo": "anil-trpo"},
        {"env": "Pendulum-v1", "vary": "g=2:12", "algo": "oracle-ppo"},
        {"env": Picture},
        {"network": Residual},
    ],
    ids=str,
)
@pytest.mark.slow
def test_any_run_can_start_a_sequence(settings, tiny):
    run = tiny(num_iterations=1, **settings)
    options = QUICK | {"n_tasks": 2, "steps_per_task": 80, "heads": "per-task"}
    outcome = run_analysis("continual", run, options | {"remedy": "rehearsal"})
    assert np.isfinite(outcome.main_table["return"]).all()
    stages = ma.load_run(outcome.runs[0], env=settings.get("env"), network=settings.get("network"))
    first, last = (dict(stages.policy(stage).named_parameters()) for stage in (0, 2))
    assert not any(first[name].equal(last[name]) for name in first if "weight" in name)


@pytest.mark.parametrize("inputs", ["relative", "plain"])
def test_showing_the_goal_keeps_the_network_and_how_it_acts(inputs, tiny):
    run = tiny(env="ml1-push", algo="multitask-ppo", num_iterations=1, inputs=inputs)
    analysed = analysed_for("continual", run, {"sequence": "cw10"})
    setup = set_up(analysed)
    tasks = analysed.family.sample_tasks(3)
    hidden, shown = (
        torch.from_numpy(each.family.first_observations(tasks))[None]
        for each in (analysed, setup.analysed)
    )
    assert shown.shape == hidden.shape and shown[..., 37].all() and not hidden[..., 36:].any()
    then = analysed.policy.outputs(as_one_task(analysed.params), hidden)
    torch.testing.assert_close(analysed.policy.outputs(as_one_task(setup.start), shown), then)


def test_any_meta_world_class_can_be_a_task(tiny):
    run = tiny(env="ml10", algo="untrained")
    options = QUICK | {"steps_per_task": 40, "reveal_task": True, "transfer": True}
    with pytest.warns(RunWarning, match="little to forget"):
        outcome = run_analysis("continual", run, options | {"tasks": "hammer, door-close-v3:2"})
    assert outcome.main_table["eval_class"].unique().tolist() == ["hammer-v3", "door-close-v3"]
    assert metrics(run, "success")["transfer_auc"] == 0
    assert ma.load_run(outcome.runs[0]).config.show_goal
    assert SEQUENCES["cw20"]["tasks"] == 2 * SEQUENCES["cw10"]["tasks"]


class Forgetful(ma.Remedy):
    def after_step(self, params, step):
        pass


class InPlace(ma.Remedy):
    def before_task(self, params):
        params["head.bias"] += 1
        return params


class Keeping(ma.Remedy):
    def after_task(self, params, states):
        self.old = params


class Detached(ma.Remedy):
    def loss(self, params):
        return params["head.bias"].detach().sum()


class Listing(ma.Remedy):
    def after_task(self, params, states):
        self.memory["all"] = [states]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"remedy": "pakcnet"}, "Did you mean 'packnet'"),
        ({"remedy": Forgetful}, "Forgetful.after_step must return all of the parameters"),
        ({"remedy": InPlace}, "in place"),
        ({"remedy": Listing}, "names to tensors"),
        ({"remedy": Keeping}, "keeps self.old"),
        ({"remedy": Detached}, "no detach"),
        ({"remedy": print}, "subclass of ma.Remedy"),
        ({"remedy": "shrink-perturb", "penalty": 2}, "from 0 to 1"),
        ({"sequence": "cw10"}, "Start from a Meta-World run"),
        ({"sequence": "cw10", "n_tasks": 3}, "not both"),
        ({"sequence": "cw11"}, "Did you mean"),
        ({"reveal_task": True}, "no place for the goal"),
        ({"steps_per_task": 5}, "less than one episode"),
        ({"ppo_settings": "outer-rl=1"}, "Did you mean 'outer_lr'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_any_work(settings, cause, blank):
    with pytest.raises(ma.InputError, match=cause):
        ma.continual(blank, **QUICK | settings)
    assert not (blank.path / "analysis").exists()


@pytest.mark.slow
def test_a_study_spreads_remedies_over_workers(tmp_path, no_comparison_figures):
    own = {key: value for key, value in THREE.items() if key != "workers"}
    spec = {"methods": ["untrained"], "settings": {"max_path_length": TINY["max_path_length"]}}
    spec["seeds"] = 1
    spec["analyses"] = {"continual": own | {"sweep": {"remedy": ["none", "packnet", HOMEWARD]}}}
    one, two = (ma.run_study(spec, tmp_path / str(count), workers=count) for count in (1, 2))
    table = one.table("continual_curve")
    assert table.equals(two.table("continual_curve"))
    assert set(table["method"]) == {"untrained", "untrained packnet", "untrained homeward"}
    assert len(list(tmp_path.glob("2/runs/**/alone/*.json"))) == 3


def test_a_log_gets_each_runs_progress_and_the_time_left(study, monkeypatch, no_comparison_figures):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.0)
    own = {key: value for key, value in THREE.items() if key != "workers"}
    settings = SETTINGS | {"num_iterations": 12}
    status, printed = study(
        methods="maml-trpo", seeds=1, settings=settings, analyses={"continual": own}
    )
    assert status == 0
    assert re.search(r"study: [1-9]\d?% done; about \d+ s left", printed)
    assert re.search(r"seed 0: iteration \d+ of 12, return -\d", printed)
    assert re.search(r"seed 0: continual, [1-9]\d?% done", printed)
