"""A command replaces only its own files, only once the new are whole, and loses no result."""

import errno
import json
import os
import shutil

import pandas as pd
import pytest

import maml_analysis as ma
from maml_analysis.errors import RunWarning
from maml_analysis.store.csv_tables import read_table
from maml_analysis.study import execute
from tests.builders import ADAPTATION, SETTINGS, SMALL, contents

pytestmark = pytest.mark.usefixtures("no_figures", "no_comparison_figures")


def resave(path, change=lambda table: table, **options):
    change(pd.read_csv(path)).to_csv(path, **{"index": False} | options)


HARMLESS = {
    "index": lambda path: resave(path, index=True),
    "windows": lambda path: resave(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "ten digits": lambda path: resave(path, float_format="%.10g"),
    "a column more": lambda path: resave(path, lambda table: table.assign(note="mine, all")),
    "columns reversed": lambda path: resave(path, lambda table: table.iloc[:, ::-1]),
    "empty rows": lambda path: path.write_text(path.read_text() + ",,,\n\n"),
}
UNREADABLE = {
    "semicolons": lambda path: resave(path, sep=";"),
    "decimal commas": lambda path: resave(path, decimal=","),
    "UTF-8": lambda path: resave(path, encoding="utf-16"),
    "damaged": lambda path: path.write_text("My results\n" + path.read_text()),
}
ALTERED = UNREADABLE | {
    "rows": lambda path: resave(path, lambda table: table[:-2]),
    "column return": lambda path: resave(
        path, lambda t: t.assign(**{"return": t["return"] + 0.01})
    ),
}


@pytest.mark.parametrize("save", HARMLESS.values(), ids=HARMLESS)
def test_resuming_keeps_the_history_as_people_save_it(save, tiny):
    run = tiny()
    save(run.path / "metrics.csv")
    before = run.metrics
    after = ma.train(resume=run, num_iterations=3, workers=1).metrics
    pd.testing.assert_frame_equal(after[:2], before, check_dtype=False)
    assert after["post_return"].notna().tolist() == [True] * 3


def test_a_metric_that_is_newer_than_the_run_gets_a_column(tiny):
    run = tiny()
    resave(run.path / "metrics.csv", lambda table: table.drop(columns=["gain", "seconds"]))
    after = ma.train(resume=run, num_iterations=3, workers=1).metrics
    assert after["gain"].notna().tolist() == [False, False, True]


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_history_that_cannot_be_read_is_refused_and_left(cause, tiny):
    run = tiny()
    UNREADABLE[cause](run.path / "metrics.csv")
    before = contents(run.path)
    with pytest.raises(ma.InputError, match=f"metrics.csv.*{cause}"):
        ma.train(resume=run, num_iterations=3, workers=1)
    assert contents(run.path) == before


def test_two_runs_cannot_share_a_result(tiny, tmp_path):
    first, second, out = tiny("first"), tiny("second", seed=1), tmp_path / "out"
    for _ in range(2):
        ma.adaptation(first, out=out, **SMALL)
    before = contents(out)
    assert json.loads(before["adaptation.json"])["run"] == "../first"
    with pytest.raises(ma.InputError, match=f"another run, {first.path}"):
        ma.adaptation(second, out=out, **SMALL)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["freezing.csv", "attribution.json", "attribution.png"])
def test_an_analysis_refuses_to_overwrite_a_users_file(name, tiny, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ma.InputError, match=name):
        ma.attribution(tiny(), out=tmp_path, **SMALL)
    assert (tmp_path / name).read_text() == "mine"


def fill_the_disk(monkeypatch, writes):
    real, calls = os.fsync, iter(range(writes))

    def filling(descriptor):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", filling)


@pytest.mark.parametrize("writes", range(4))
def test_a_full_disk_leaves_the_old_analysis_whole(writes, tiny, monkeypatch):
    run = tiny()
    ma.attribution(run, **SMALL)
    before = contents(run.path)
    fill_the_disk(monkeypatch, writes)
    with pytest.raises(OSError, match="No space"):
        ma.attribution(run, seed=1, **SMALL)
    assert contents(run.path) == before


def test_a_missing_last_checkpoint_is_named_and_its_result_stays(tiny):
    run = tiny()
    last = ma.adaptation(run, **SMALL)
    (run.path / "checkpoints/iter_000002.safetensors").unlink()
    with pytest.warns(RunWarning, match="iter_000002.safetensors is missing.*iteration 0 of 2"):
        ma.adaptation(run, **SMALL)
    pd.testing.assert_frame_equal(run.table("adaptation"), last)
    assert set(run.table("adaptation_iter0")["checkpoint"]) == {0}


@pytest.fixture
def done(study, tmp_path):
    """The folder of a finished study, and a function that runs it again."""
    assert study(methods="anil-vpg")[0] == 0
    return tmp_path / "out", lambda *words, **changes: study(
        *words, **{"methods": "anil-vpg"} | changes
    )


def results_in(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith("runs/")}


def test_results_whose_runs_are_gone_are_replaced_only_by_the_same(done, monkeypatch):
    out, again = done
    shutil.rmtree(out / "runs")
    before = contents(out)
    for other in (
        {"methods": "maml-vpg"},
        {"seeds": 1},
        {"analyses": []},
        {"analyses": {"adaptation": ADAPTATION | {"n_tasks": 2}}},
        {"analyses": {"adaptation": ADAPTATION | {"seeds": [0]}}},
        {"analyses": {"adaptation": {"adapt_steps": 1}}},
        {"settings": SETTINGS | {"gamma": 0.5}},
    ):
        status, output = again(**other)
        assert (status, "runs are gone" in output, contents(out)) == (2, True, before)
    for failing in ("run_training", "analyse"):
        with monkeypatch.context() as patch:
            patch.setattr(execute, failing, lambda *_, **__: 1 / 0)
            status, output = again()
        assert (status, "are kept" in output, results_in(out)) == (1, True, before)
    assert again()[0] == 0
    assert contents(out)["tables/adaptation.csv"] == before["tables/adaptation.csv"]


def test_figures_without_the_tables_leaves_the_rest(done, command):
    out, again = done
    shutil.rmtree(out / "tables")
    before = contents(out)
    status, output = command("figures", out)
    assert (status, "metrics.csv is missing" in output, contents(out)) == (2, True, before)
    assert again()[0] == command("figures", out)[0] == 0


def test_a_full_disk_leaves_the_old_study_whole(done, monkeypatch):
    out, again = done
    before = contents(out)
    fill_the_disk(monkeypatch, 9)
    assert (again(seeds=1)[0], contents(out)) == (1, before)


def test_a_users_files_in_a_study_are_left_alone(done, command):
    out, again = done
    mine = {"tables/attribution.csv": b"mine", "summary/navigation/notes.md": b"mine"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    assert again()[0] == command("figures", out)[0] == 0
    status, output = again("--dry-run", analyses="attribution")
    assert (status, "attribution.csv would be overwritten" in output) == (2, True)
    assert mine.items() < contents(out).items()


def test_a_runs_altered_table_is_set_aside_and_redone(done):
    out, again = done
    path, pooled = out / "runs/navigation/anil-vpg/seed1/analysis/adaptation.csv", results_in(out)
    for alter in ALTERED.values():
        alter(path)
        altered = path.read_bytes()
        assert (again()[0], results_in(out)) == (0, pooled)
        assert altered in contents(path.parent).values()


def test_figures_reads_a_resaved_table_and_names_an_altered_one(done, command):
    out, _ = done
    path, summaries = out / "tables/adaptation.csv", contents(out / "summary/navigation")
    written = path.read_bytes()
    for save in HARMLESS.values():
        save(path)
        assert command("figures", out)[0] == 0
        assert contents(out / "summary/navigation")["return.md"] == summaries["return.md"]
        path.write_bytes(written)
    retyped = {"column method": lambda path: resave(path, lambda table: table.assign(method=0.1))}
    for cause, alter in (ALTERED | retyped).items():
        alter(path)
        status, output = command("figures", out)
        assert (status, str(path) in output, cause in output) == (2, True, True), output
        path.write_bytes(written)


def test_a_comparison_follows_linked_and_deleted_runs(tiny, tmp_path, command):
    def seeds():
        assert command("figures", loose)[0] == 0
        return set(read_table(loose / "comparison/tables/metrics.csv")["seed"])

    loose = tiny("loose/a").path.parent
    (loose / "linked").symlink_to(tiny("elsewhere", seed=1).path)
    (loose / "loop").symlink_to(loose)
    assert seeds() == {0, 1}
    with_both = (loose / "comparison/tables/metrics.csv").read_bytes()
    shutil.rmtree(loose / "a")
    assert seeds() == {1}
    assert (loose / "comparison/tables/metrics.csv.kept").read_bytes() == with_both
    (loose / "linked/metrics.csv").unlink()
    status, output = command("figures", loose)
    assert (status, "linked/metrics.csv is missing" in output) == (2, True)


def test_a_table_over_checkpoints_that_were_pruned_is_set_aside(tiny):
    run = tiny(save_every=1)
    ma.through_training(run, **SMALL)
    whole = (run.path / "analysis/training_gain.csv").read_bytes()
    (run.path / "checkpoints/iter_000001.safetensors").unlink()
    with pytest.warns(RunWarning, match="iteration 1, whose checkpoint is gone"):
        ma.through_training(run, **SMALL)
    assert (run.path / "analysis/training_gain.csv.kept").read_bytes() == whole


def test_the_pooled_history_outlives_a_runs_own(done):
    out, again = done
    path, pooled = out / "runs/navigation/anil-vpg/seed1/metrics.csv", contents(out / "tables")
    whole = path.read_text()
    path.write_text(whole[:-60])
    status, output = again()
    assert (status, "cut short" in output) == (2, True)
    header, _, last = whole.splitlines()
    path.write_text(f"{header}\n{last}\n")
    assert again()[0] == 0
    assert contents(out / "tables")["metrics.csv.kept"] == pooled["metrics.csv"]
