"""A command replaces only its own files, only once the new are whole, and loses no result."""

import errno
import json
import os
import shutil
import warnings

import pandas as pd
import pytest
import safetensors.torch

import maml_analysis as ma
from maml_analysis.errors import RunWarning
from maml_analysis.store.csv_tables import read_table
from maml_analysis.store.files import locked
from maml_analysis.store.study_folder import StudyFolder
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
    "spaces": lambda path: path.write_text(path.read_text().replace(",", ", ")),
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
    return {
        name: data
        for name, data in contents(folder).items()
        if not name.startswith(("runs/", "study.yaml"))
    }


def test_results_whose_runs_are_gone_are_never_dropped(done, monkeypatch):
    out, again = done
    shutil.rmtree(out / "runs")
    before = contents(out)
    for other, cause in (
        ({"methods": "maml-vpg"}, "runs are gone"),
        ({"seeds": 1}, "runs are gone"),
        ({"analyses": []}, "runs are gone"),
        ({"analyses": {"adaptation": ADAPTATION | {"seeds": [0]}}}, "runs are gone"),
        ({"analyses": {"adaptation": ADAPTATION | {"n_tasks": 2}}}, "needs the checkpoint"),
        ({"settings": SETTINGS | {"gamma": 0.5}}, "gamma is 0.99, not 0.5"),
    ):
        status, output = again(**other)
        assert (status, cause in output, contents(out)) == (2, True, before), output
    monkeypatch.setattr(execute, "run_training", lambda *_, **__: 1 / 0)
    assert (again()[0], contents(out)) == (0, before)
    assert again(seeds=3)[0] == 1
    assert contents(out)["tables/adaptation.csv"] == before["tables/adaptation.csv"]


def test_a_failure_does_not_cost_the_result_that_it_would_replace(done, monkeypatch):
    out, again = done
    before = results_in(out)
    monkeypatch.setattr(execute, "run_analysis", lambda *_, **__: 1 / 0)
    status, output = again(analyses={"adaptation": ADAPTATION | {"n_tasks": 2}})
    assert (status, "are kept" in output, results_in(out)) == (1, True, before)


def test_figures_without_the_tables_leaves_the_rest(done, command):
    out, again = done
    shutil.rmtree(out / "tables")
    before = contents(out)
    status, output = command("figures", out)
    assert (status, "metrics.csv is missing" in output, contents(out)) == (2, True, before)
    assert again()[0] == command("figures", out)[0] == 0


def test_a_full_disk_leaves_the_old_study_whole(done, monkeypatch):
    out, again = done
    before = results_in(out)
    fill_the_disk(monkeypatch, 9)
    assert (again(seeds=1)[0], results_in(out)) == (1, before)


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
    with pytest.warns(RunWarning, match="set aside"):
        ma.through_training(run, **SMALL)
    assert [path.read_bytes() for path in run.path.glob("analysis/*/*/training_gain.csv")] == [
        whole
    ]


def test_the_pooled_history_outlives_a_runs_own(done):
    out, again = done
    path, longer = (
        out / "runs/navigation/anil-vpg/seed1/metrics.csv",
        SETTINGS | {"num_iterations": 3},
    )
    whole, before = path.read_text(), read_table(out / "tables/metrics.csv")
    path.write_text(whole[:-60])
    status, output = again(settings=longer)
    assert (status, "cut short" in output) == (2, True)
    header, _, last = whole.splitlines()
    path.write_text(f"{header}\n{last}\n")
    assert again(settings=longer)[0] == 0
    after = read_table(out / "tables/metrics.csv").query("iteration < 3")
    pd.testing.assert_frame_equal(after.reset_index(drop=True), before)


def test_a_result_with_other_settings_is_set_aside_and_named(tiny):
    run, options = tiny(), {"n_tasks": 2, "orders": 1, "adapt_steps": 1, "workers": 1}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ma.continual(run, **options), ma.continual(run, **options)
    assert not any("aside" in str(each.message) for each in caught)
    before = contents(run.path / "analysis")
    with pytest.warns(RunWarning, match="whose remedy is none, not ewc, is set aside in") as caught:
        ma.continual(run, remedy="ewc", **options)
    (aside,) = run.path.glob("analysis/earlier/*")
    assert any(str(each.message).endswith(str(aside)) for each in caught)
    assert (contents(aside), set(run.table("continual_matrix")["remedy"])) == (before, {"ewc"})


@pytest.mark.parametrize("tables", ["kept", "deleted"])
def test_a_users_own_analysis_of_a_studys_run_changes_neither(tables, done):
    out, again = done
    run, before = out / "runs/navigation/anil-vpg/seed0", contents(out / "tables")
    mine = ma.adaptation(run, n_tasks=12, workers=1)
    if tables == "deleted":
        shutil.rmtree(out / "tables")
    assert "0 with work" in again()[1]
    assert contents(out / "tables") == before
    pd.testing.assert_frame_equal(ma.load_run(run).table("adaptation"), mine)


@pytest.mark.parametrize("name", ["summary/navigation/gain.tex", "report.html"])
@pytest.mark.parametrize("by", ["figures", "study"])
def test_an_edited_drawing_is_set_aside_and_named(name, by, done, command):
    out, again = done
    drawn = (out / name).read_text()
    (out / name).write_text(edited := drawn + "% Mine.")
    _, output = again() if by == "study" else command("figures", out)
    assert f"{name} has been edited. It is kept as" in output
    assert ((out / name).read_text(), (out / f"{name}.kept").read_text()) == (drawn, edited)


def test_figures_is_refused_while_a_study_writes(done, command):
    with locked(done[0]):
        status, output = command("figures", done[0])
    assert (status, "another process is writing" in output) == (2, True)


@pytest.mark.parametrize("moves", [0, 1, 5])
def test_a_study_that_is_stopped_while_replacing_is_read_whole(moves, done, monkeypatch):
    (out, again), held, real = done, ma.load_study(done[0]), shutil.move
    left = iter(range(moves))

    def stopping(source, target):
        if "summary" in target.parts and next(left, None) is None:
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", stopping)
        assert again(seeds=3)[0] == 130
    for study in (held, ma.load_study(out)):
        assert (
            set(study.table("adaptation")["seed"])
            == {0, 1, 2}
            == {r.config.seed for r in study.runs}
        )
    assert [path.name for path in out.glob(".*") if path.is_dir()] == []


def test_a_reader_meets_the_tables_of_one_state(done, monkeypatch):
    (_, again), folder, real = done, StudyFolder(done[0]), StudyFolder.read

    def overtaken(self, name):
        table = real(self, name)
        monkeypatch.setattr(StudyFolder, "read", real)
        again(seeds=3)
        return table

    monkeypatch.setattr(StudyFolder, "read", overtaken)
    assert [set(table["seed"]) for table in folder.tables().values()] == [{0, 1, 2}] * 2


@pytest.mark.parametrize(
    "edit", [{"iteration": 1}, {"env_steps": 1}, {"parameters": ["head.bias"]}]
)
def test_a_checkpoint_whose_record_was_edited_is_refused(edit, tiny):
    run = tiny()
    path = run.path / "checkpoints/iter_000002.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["maml_analysis"])
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"maml_analysis": json.dumps(record | edit)})
    with pytest.raises(ma.InputError, match=r"iter_000002\.safetensors is damaged: its record"):
        run.policy()
