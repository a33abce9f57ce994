"""What results/ ships: whole studies, and runs that still do what its text says."""

import json

import pytest

import maml_analysis as ma
from maml_analysis.store.versions import LEARNING_CODE
from maml_analysis.study.running import plan_study
from tests.builders import ROOT

ML10 = ROOT / "results/ml10"


def test_the_ml10_folder_holds_all_that_its_study_file_asks_for():
    study = plan_study(ROOT / "experiments/ml10.yaml", {"out": ML10})
    assert [run.title for run, _ in study.waiting] == []
    assert {run.folder for run in study.runs} == set(ML10.glob("runs/*/*/seed*"))


def test_every_ml10_run_and_table_names_one_revision_and_the_text_gives_it():
    records = [json.loads(path.read_text()) for path in ML10.glob("runs/**/*.json")]
    (revision,) = {record["versions"][LEARNING_CODE] for record in records}
    assert revision in (ROOT / "results/README.md").read_text()


@pytest.mark.parametrize("method", ["maml-ppo", "anil-ppo", "maml-trpo", "anil-trpo"])
def test_a_shipped_ml10_run_adapts_to_goals_that_it_never_met(method, tmp_path, no_figures):
    table = ma.adaptation(
        ML10 / f"runs/ml10/{method}/seed0",
        split="train",
        classes=["reach-v3"],
        goals_per_class=6,
        benchmark_seed=7,
        adapt_steps=1,
        eval_episodes=1,
        actions="mean",
        max_path_length=150,
        workers=1,
        out=tmp_path,
    )
    before, after = table.groupby("step")["return"].mean()
    assert after > before + 100
