"""Runs and tables name the revision of the code that learns."""

import json
import shutil

import pytest

import maml_analysis as ma
from maml_analysis.store import versions
from maml_analysis.store.versions import LEARNING_CODE, learning_code
from tests.builders import ROOT


@pytest.mark.parametrize(
    ("file", "edit", "is_another"),
    [
        ("learning/networks/perceptron.py", lambda text: text + b"x = 1\n", True),
        ("envs/navigation.py", lambda text: text + b"x = 1\n", True),
        ("assembly.py", lambda text: text + b"x = 1\n", True),
        ("figures/plots.py", lambda text: text + b"x = 1\n", False),
        ("learning/loop.py", lambda text: text.replace(b"\n", b"\r\n"), False),
    ],
)
def test_the_revision_follows_the_learning_code_alone(file, edit, is_another, tmp_path):
    copy = tmp_path / "elsewhere"
    shutil.copytree(ROOT / "maml_analysis", copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_bytes(edit((copy / file).read_bytes()))
    assert (learning_code(copy) != learning_code()) == is_another


def test_a_run_names_each_revision_that_trained_it(tiny, monkeypatch):
    run, first = tiny(), learning_code()
    monkeypatch.setattr(versions, "learning_code", lambda: "later")
    for more, expected in ((0, first), (1, f"{first}, later"), (2, f"{first}, later")):
        resumed = ma.train(resume=run, num_iterations=run.config.num_iterations + more, workers=1)
        assert resumed.versions[LEARNING_CODE] == expected


def test_a_study_keeps_the_revision_of_its_runs_and_tables(study, tmp_path, no_comparison_figures):
    study(seeds=1)
    manifest = json.loads((tmp_path / "out/study.json").read_text())
    for records in ([run["record"] for run in manifest["runs"]], manifest["analyses"]):
        assert {each["versions"][LEARNING_CODE] for each in records} == {learning_code()}
