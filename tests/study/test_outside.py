"""Scores from other code."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maml_analysis as ma
from maml_analysis.analyses.adaptation.outside import with_outside
from maml_analysis.report.evidence import Evidence
from maml_analysis.scores import BY_RETURN, BY_SUCCESS
from maml_analysis.statistics import lead
from maml_analysis.store.score_files import read_scores
from maml_analysis.study.stages import plan_study
from tests.builders import ADAPTATION, SETTINGS

pytestmark = pytest.mark.usefixtures("no_comparison_figures")
CLEAN = "method,seed,task,score\nPÉARL,0,0,-1.5\nPÉARL,0,1,-1234.25\nPÉARL,1,0,0.125\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": SEMICOLONS.encode(),
    "semicolons and points": CLEAN.replace(",", ";").encode(),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": SEMICOLONS.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "capitals": CLEAN.replace("method,seed,task,score", "Method, SEED ,Task,Score").encode(),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n").encode(),
    "a title": f"Scores of each method, 2027;;;\nsep=;\n\n{SEMICOLONS}".encode(),
    "thousands": SEMICOLONS.replace("1234", "1.234").encode(),
    "quoted commas": b'method,seed,task,score\nP\xc3\x89ARL,0,0,"-1,5"\n'
    b'P\xc3\x89ARL,0,1,"-1234,25"\nP\xc3\x89ARL,1,0,"0,125"',
    "a real minus": CLEAN.replace("-", "\N{MINUS SIGN}").encode(),
    "an index and a note": "".join(f"x,{line},y\n" for line in CLEAN.split()).encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_is_read_as_spreadsheets_save_it(kind, tmp_path):
    (tmp_path / "s.csv").write_bytes(SAVED[kind])
    assert read_scores(tmp_path / "s.csv", ["score"]).to_numpy().tolist() == [
        ["PÉARL", "0", "0", -1.5],
        ["PÉARL", "0", "1", -1234.25],
        ["PÉARL", "1", "0", 0.125],
    ]


def planned(tmp_path, text, env="navigation", **entry):
    (tmp_path / "s.csv").write_text(text)
    plan = {"methods": ["untrained"], "families": [env], "seeds": 1}
    plan["analyses"] = {"adaptation": {"n_tasks": 5 if env == "ml10" else 3}}
    plan["outside"] = {"file": tmp_path / "s.csv", **entry}
    return plan_study(plan, {"out": tmp_path / "out"}).outside


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("algo,seed,task,reward\na,0,0,1", "no line names the columns method"),
        ("method,seed,task,score\na,0,0,1,5", "line 2 has more cells"),
        ("method,seed,task,score\na,0,0,n/a", "line 2 is 'n/a'"),
        ("method,seed,task,score\na,0,0,1\na,0,1,", "line 3 has no return"),
        ("method,seed,task,score\na,0,0,1\nA,0,0,2", "line 3 repeats"),
        ("method,seed,task,score\na,0,0,1\na,,1,2", "line 3 has no seed"),
        ("method,seed,task,score\na,0,0,1\n,1,0,2", "line 3 names no method"),
        ("method,seed,task,score\na,0,0,1\nTotal,,,1", "line 3 sums up"),
        ('method,seed,task,score\na,0,0,"1,234"', "1,234 in line 2 could be"),
        ("method;seed;task;score\na;0;0;1.234", "1.234 in line 2 could be"),
        ("method;seed;task;score\na;0;0;1.5\na;0;1;1,5", "both decimal points and commas"),
        ("method,score,success\na,1,35", "35% or 0.35"),
        ("method,score,family\na,1,ml10", "unknown family"),
        ("method,score\n", "no rows"),
        ("method,seed,score\na,0,1\na,1,3\na,Mean,2", "line 4 sums up"),
        ("method,split,score\na,train,1", "not of the test split"),
        ("method,env,score\na,ml10,1", "unknown family"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(ma.InputError, match=f"s.csv: .*{cause}"):
        planned(tmp_path, text)


def test_tasks_are_paired_only_if_they_are_just_the_studys(tmp_path):
    with pytest.raises(ma.InputError, match="just the study's tasks, 0 to 2"):
        planned(tmp_path, "method,task,score\na,1,1\na,2,1\na,3,1", same_tasks=True)


def test_scores_of_whole_classes_must_cover_them_and_count_as_no_sample(tmp_path):
    names = ma.make_family("ml10").classes("test")
    lines = ["method,task,success", *(f"a,{name[:-1]}2,{10 * k}%" for k, name in enumerate(names))]
    table = planned(tmp_path, "\n".join(lines), "ml10")
    assert table["task"].nunique() == 1 and table["success"].mean() == pytest.approx(0.2)
    with pytest.raises(ma.InputError, match="just the classes"):
        planned(tmp_path, "\n".join(lines[:-1]), "ml10")
    with pytest.raises(ma.InputError, match="test tasks do not have"):
        planned(tmp_path, "method,task,success\na,reach-v3,0.5", "ml10")


def test_outside_scores_join_the_comparison_and_the_folder_keeps_them(study, tmp_path, command):
    study(methods=["maml-vpg"], seeds=3)
    ours = ma.load_study(tmp_path / "out").table("adaptation").query("step == 1")
    copy = ours[["seed", "task"]].assign(method="maml-vpg", score=ours["return"] + 0.01)
    copy.to_csv(tmp_path / "same.csv", index=False)
    copy.assign(method="other").to_csv(tmp_path / "other.csv", index=False, sep=";", decimal=",")
    (tmp_path / "paper.csv").write_text("method,score\nPublished,-3\n")
    files = [{"file": f"{tmp_path}/same.csv", "same_tasks": True}]
    files += [f"{tmp_path}/{name}.csv" for name in ("other", "paper")]
    status, printed = study(methods=["maml-vpg"], seeds=3, outside=files)
    assert status == 0 and "0 with work to do" in printed and "Published (outside)" in printed
    done = ma.load_study(tmp_path / "out")
    leads = done.summary("return_comparison").query("method == 'maml-vpg'")
    leads = leads.query("statistic == 'difference'").set_index("other")
    same, other = (leads.loc[f"{name} (outside)"] for name in ("maml-vpg", "other"))
    assert same["value"] == pytest.approx(-0.01) == other["value"]
    # Paired by seed, these would differ by 0.01 with no doubt at all.
    assert 0.01 < same["high"] - same["low"] < other["high"] - other["low"]
    assert "only the tasks are paired" in same["note"] and "nothing is paired" in other["note"]
    assert set(done.summary("gain")["method"]) == {"maml-vpg"}
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    assert command("study", moved)[0] == 0
    assert len(ma.load_study(moved).summary("return").query("after == 'step 1'")) == 4


def test_a_studys_tasks_are_those_that_its_table_scored(tmp_path, no_figures):
    entry = ADAPTATION | {"seed": 4, "task_range": [50, 90]}
    plan = {"methods": ["maml-vpg"], "settings": SETTINGS, "analyses": {"adaptation": entry}}
    done = ma.run_study(plan, tmp_path, workers=1)
    # So far off, eight steps hardly change the distance that each of them costs.
    expected = [-8 * np.hypot(*task.params) for task in done.tasks()]
    assert np.allclose(done.table("adaptation").query("step == 0")["return"], expected, rtol=0.01)


def unpaired_lead(ours, theirs):
    def rows(scores, method):
        seed, task = np.indices(scores.shape).reshape(2, -1)
        own = {"seed": seed, "task": task, "return": scores.ravel()}
        return pd.DataFrame(own).assign(method=method, task_class="any")

    tables = {"adaptation": rows(ours, "a"), "outside": rows(theirs, "b").assign(same_tasks=False)}
    evidence = Evidence(tables, BY_RETURN)
    return lead(*evidence.samples(with_outside(evidence), "method", "return").values()).usual


def test_with_a_mean_for_each_seed_the_interval_is_that_of_two_independent_means():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5, 1))
    half = stats.t.ppf(0.975, 4) * np.hypot(stats.sem(ours[:, 0]), stats.sem(theirs[:, 0]))
    middle = ours.mean() - theirs.mean()
    assert unpaired_lead(ours, theirs) == pytest.approx((middle, middle - half, middle + half))


def test_other_tasks_are_not_taken_for_a_difference_between_methods():
    rng = np.random.default_rng(1)

    def scores():
        return 3 * rng.normal(size=10) + rng.normal(size=(4, 1)) + rng.normal(size=(4, 10))

    found = [unpaired_lead(scores(), scores()) for _ in range(150)]
    assert np.mean([each.low < 0 < each.high for each in found]) >= 0.95


def test_a_rate_that_never_varied_keeps_its_doubt_in_a_comparison():
    def rows(method, values):
        own = [{"seed": s, "task": t, "success": v} for s, v in enumerate(values) for t in range(5)]
        return pd.DataFrame(own).assign(method=method, task_class="any", same_tasks=False)

    tables = {"adaptation": rows("a", [0.0, 0.0]), "outside": rows("b", [0.2, 0.21, 0.22])}
    evidence = Evidence(tables, BY_SUCCESS)
    found = lead(*evidence.samples(with_outside(evidence), "method", "success").values()).usual
    assert found.low < -0.21 < 0 < found.high
