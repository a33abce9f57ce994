import shutil

import pytest
import torch

import maml_analysis as ma
from maml_analysis import cli
from maml_analysis.api import analyses
from tests.builders import TINY

torch.set_num_threads(1)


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
    monkeypatch.setattr(analyses, "draw_run_table", lambda *_: [])


@pytest.fixture
def command(capsys):
    """`command(*words)`: the command line's exit status and all that it printed."""

    def call(*words):
        status = cli.run([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    return call
