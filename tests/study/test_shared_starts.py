"""A study computes a multi-task start once, and its runs come out as if each had done so."""

import json

import pytest

import maml_analysis as ma
from maml_analysis.store.versions import LEARNING_CODE
from maml_analysis.study.stages import plan_study
from tests.builders import SETTINGS, checkpoint_bytes

COMMON = {k: v for k, v in SETTINGS.items() if k not in ("num_iterations", "meta_batch_size")}
COMMON |= {"baseline": "critic", "save_every": 2, "init_std": 0.5}
START = {"meta_batch_size": 4, "outer_batch_size": 2, "minibatches": 3}
META = {"pretrain_iterations": 5, "pretrain_settings": START, "num_iterations": 7}
META |= {"meta_batch_size": 3, "unadapted_weight": 0.5, "unadapted_entropy": 0.1, "kl_penalty": 0.1}
MAML = {"algo": "maml-ppo", "learn_tensor_rates": True, **META}
ANIL = {"algo": "anil-trpo", "inner_lr": 0.3, **META}
MULTITASK = {"algo": "multitask-ppo", "num_iterations": 6, **START}
TIMES = ["seconds", "sampling_seconds", "update_seconds"]


def spec(*methods, **entries):
    return {"methods": list(methods), "settings": COMMON, "analyses": [], "seeds": 1, **entries}


def sources(folder, *methods, **entries):
    runs = plan_study(spec(*methods, **entries), {"out": folder}).runs
    return [run.shared and run.shared.source.relative_to(folder / "runs").parts[1:] for run in runs]


def copied_rows(run, source):
    return int(run.metrics["seconds"].isin(source.metrics["seconds"]).sum())


@pytest.mark.parametrize("methods", [(MAML, ANIL, MULTITASK), (ANIL, MAML)])
def test_runs_that_share_a_start_have_the_bits_of_runs_on_their_own(
    methods, tmp_path, no_comparison_figures
):
    runs = ma.run_study(spec(*methods), tmp_path / "study", workers=1).runs
    source = runs[-1] if MULTITASK in methods else runs[0]
    for number, (run, method) in enumerate(zip(runs, methods, strict=True)):
        alone = ma.train(**COMMON | method, out=tmp_path / str(number), workers=1)
        assert checkpoint_bytes(run) == checkpoint_bytes(alone)
        assert run.metrics.drop(columns=TIMES).equals(alone.metrics.drop(columns=TIMES))
        assert run is source or copied_rows(run, source) == 4  # The start's last checkpoint.


def test_a_start_is_shared_within_a_seed_and_counted_once(tmp_path):
    assert sources(tmp_path, MAML, MULTITASK, seeds=2) == [
        *(("multitask-ppo", f"seed{seed}") for seed in (0, 1)),
        *(None, None),
    ]
    alone, sharing = (
        plan_study(spec(MAML, *others), {"out": tmp_path}).runs[0] for others in ([], [MULTITASK])
    )
    assert alone.steps_left - sharing.steps_left == 5 * 4 * 2 * COMMON["max_path_length"]


@pytest.mark.parametrize(
    "change",
    [
        *({"gamma": 0.5}, {"init_std": 0.3}, {"activation": "tanh"}, {"critic_lr": 0.1}),
        *({"save_every": 3}, {"eval_every": 2}, {"reveal_task": True}, {"algo": "cavia-trpo"}),
        {"pretrain_settings": START | {"outer_lr": 0.1}},
        {"inputs": "standardized"},
    ],
    ids=str,
)
def test_a_start_that_differs_is_not_shared(change, tmp_path):
    assert sources(tmp_path, MAML, ANIL) == [None, ("maml-ppo", "seed0")]
    assert sources(tmp_path, MAML, ANIL | change) == [None, None]


@pytest.mark.parametrize("flaw", ["another revision", "a missing checkpoint"])
def test_a_start_that_cannot_be_copied_is_computed(flaw, tmp_path, no_comparison_figures):
    source = ma.run_study(spec(MULTITASK), tmp_path, workers=1).runs[0]
    if flaw == "another revision":
        record = json.loads((source.path / "config.json").read_text())
        record["versions"][LEARNING_CODE] = "0" * 12
        (source.path / "config.json").write_text(json.dumps(record))
    else:
        (source.path / "checkpoints/iter_000002.safetensors").unlink()
    run = ma.run_study(spec(MULTITASK, MAML), tmp_path, workers=1).runs[1]
    assert (copied_rows(run, source), run.checkpoints) == (0, [0, 2, 4, 6, 7])
