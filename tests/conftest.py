import json
import shutil

import pytest
import torch
from hypothesis import settings

import maml_analysis as ma
from maml_analysis import cli
from maml_analysis.api import analyses
from maml_analysis.study import drawings
from tests.builders import ADAPTATION, SETTINGS, TINY

torch.set_num_threads(1)
for name in ma.__all__:  # Now, or a module could first load while a fixture has patched another.
    getattr(ma, name)
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(algo)`: a small navigation run that has learned to adapt. Do not write to it."""
    runs = {}

    def get(algo="maml-trpo"):
        if algo not in runs:
            runs[algo] = ma.train(
                algo=algo,
                out=tmp_path_factory.mktemp("trained") / algo,
                hidden_sizes=(32, 32),
                max_path_length=30,
                meta_batch_size=10,
                max_kl=0.03,
                num_iterations=20,
                workers=1,
            )
        return runs[algo]

    return get


@pytest.fixture
def run(trained, tmp_path):
    """A private copy of the trained MAML run."""
    return ma.load_run(shutil.copytree(trained().path, tmp_path / "run"))


@pytest.fixture
def anil(trained, tmp_path):
    return ma.load_run(shutil.copytree(trained("anil-trpo").path, tmp_path / "anil"))


@pytest.fixture
def tiny(tmp_path):
    """`tiny(name, **settings)`: two iterations at the smallest useful sizes."""
    return lambda name="tiny", **settings: ma.train(**TINY | settings, out=tmp_path / name)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small analysis's time, and has tests of its own."""
    monkeypatch.setattr(analyses, "draw_run_tables", lambda *_: [])


@pytest.fixture
def command(capsys):
    """`command(*words)`: the command line's exit status and all that it printed."""

    def call(*words):
        status = cli.run([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def study(tmp_path, command, no_figures):
    """`study(*flags, out=, **entries)`: run a small study with these entries changed."""

    def call(*words, out="out", **changes):
        spec = {"methods": ["maml-trpo", "anil-vpg"], "seeds": 2, "settings": SETTINGS}
        spec["analyses"] = {"adaptation": ADAPTATION}
        (tmp_path / "s.json").write_text(json.dumps(spec | changes))
        workers = () if "--scheduler" in words else ("--workers", 1)
        return command("study", tmp_path / "s.json", "--out", tmp_path / out, *workers, *words)

    return call


@pytest.fixture
def no_comparison_figures(monkeypatch):
    monkeypatch.setattr(drawings, "draw_figures", lambda *_: {})
