"""The manual's commands and code run, at small sizes, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import suppress

import pytest

import maml_analysis as ma
from maml_analysis.api import request
from maml_analysis.cli.arguments import parse
from maml_analysis.config import resolve
from maml_analysis.instruments.analysed_run import AnalysedRun
from maml_analysis.sequences import setup
from maml_analysis.study import variants
from maml_analysis.workers import pool
from tests.builders import ROOT
from tests.pages import PAGES, links

# Their flags are checked, and they are not run: they take minutes, or need a cluster or old files.
LONG = r"--sequence|ml10|cheetah|experiments/\w+\.yaml|^import|SLURM|study demo$|iterations 200"
LONG += r"|my_images"
SMALL = {"hidden_sizes": (6, 6), "max_path_length": 6, "meta_batch_size": 2, "adapt_batch_size": 3}


@pytest.fixture
def small(monkeypatch, tmp_path, no_figures):
    """Whatever sizes a page asks for, it gets these."""

    def shrunk(given, *rest, **options):
        config, auto = resolve.resolve(given, *rest, **options)
        count = min(config.num_iterations, 2)
        sizes = SMALL | {"num_iterations": count, "pretrain_iterations": 0}
        sizes |= {"max_path_length": None} if config.is_labelled else {}
        return resolve.Resolved(config.model_copy(update=sizes), auto)

    draw = AnalysedRun.requested_tasks
    monkeypatch.setattr(request, "resolve", shrunk)
    monkeypatch.setattr(
        AnalysedRun, "requested_tasks", lambda self, default: draw(self, default)[:5]
    )
    monkeypatch.setattr(variants, "_seeds", lambda *_: (0,))
    monkeypatch.setattr(pool.loky, "cpu_count", lambda: 1)
    monkeypatch.setattr(setup, "_USUAL_STEPS", 60)
    monkeypatch.setattr("maml_analysis.study.drawings.figures_of", lambda *_: [])
    for name in ("examples", "experiments", "analysis", "results", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["maml-analysis"]:
            yield words[1:]
        elif words[:1] == ["python"] and (script := re.match(r"analysis/(\w+)", words[1])):
            yield [script[1], *words[2:]]
        elif words[:1] == ["python"]:
            assert (ROOT / words[1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_a_pages_commands_and_code_run(page, small, command, tmp_path):
    text, names = page.read_text(), {}
    for name in ("runs/nav", "runs/x"):  # A page may take a run as given.
        if f"--run {name}" in text and not re.search(f"(?m)^maml-analysis train.*{name}\\b", text):
            ma.train(out=name)
    for lead, kind, block in re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```", text, re.DOTALL):
        if name := re.search(rf"`([\w/]+\.{kind})`", lead):
            (tmp_path / name[1]).write_text(block)
        elif kind == "python" and "SLURM" not in block and "def step" not in block:
            exec(block, names)
        for words in commands_in(block) if kind == "sh" else ():
            with suppress(SystemExit):  # --help
                parse(words)
                if not re.search(LONG, " ".join(words)):
                    status, printed = command(*words)
                    assert status == 0, (words, printed)
    for paper in tmp_path.glob("*/main.tex") if shutil.which("pdflatex") else ():
        said = subprocess.check_output(["pdflatex", "-halt-on-error", paper.name], cwd=paper.parent)
        assert b"Overfull" not in said


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors(path), (path, anchor)


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["REFERENCE"].read_text() == script["reference"](), "run make docs"
