"""Each sentence of the findings, from tables whose answer is known."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maml_analysis as ma
from maml_analysis.analyses.continual import comparing
from maml_analysis.analyses.continual import findings as continual
from maml_analysis.figures.names import written
from maml_analysis.statistics.intervals import seeds_needed
from maml_analysis.study.findings import as_text, study_findings
from tests.builders import methods_named

WOBBLE = (-1.0, 0.0, 1.0)
"""Each seed's own offset. Its 95% interval is 2.48 to either side."""


def rows_of(methods, wobble=WOBBLE, unit="task"):
    """`methods` maps a label to a function from a seed's offset to that seed's rows."""
    rows = [
        {"method": label, "seed": seed, unit: number, **row}
        for label, make in methods.items()
        for seed, offset in enumerate(wobble)
        for number in range(2)
        for row in make(offset)
    ]
    constants = {"family": "navigation", "split": "test", "task_class": "x"}
    return pd.DataFrame(rows).assign(**constants)


def adaptation(gains, wobble=WOBBLE):
    def make(gain, size):
        return lambda e: [
            {"step": 0, "return": -40.0},
            {"step": 1, "return": -40 + gain + size * e},
        ]

    pairs = {k: gain if isinstance(gain, tuple) else (gain, 1) for k, gain in gains.items()}
    return rows_of({k: make(*pair) for k, pair in pairs.items()}, wobble).assign(success=np.nan)


def by_layer(values, column="gain", unit="task", **constants):
    def make(e):
        pairs = {k: v if isinstance(v, tuple) else (v, 0) for k, v in values.items()}
        return [{"layer": k, column: value + size * e} for k, (value, size) in pairs.items()]

    return rows_of({"maml-trpo": make}, unit=unit).assign(success_gain=np.nan, **constants)


def ask(words, **tables):
    methods = methods_named(label for table in tables.values() for label in table["method"])
    algos = {label: row["algo"] for label, row in methods.items()}
    tables = {k: table.assign(algo=table["method"].map(algos)) for k, table in tables.items()}
    manifest = {"methods": methods, "cautions": [], "failures": []}
    (found,) = [f for f in study_findings(manifest, tables)[0] if words in f.question]
    return found


@pytest.mark.parametrize(
    ("gains", "answer"),
    [
        ({"maml-trpo": 20}, "Yes. One step raises the return by 20.0 [17.5, 22.5] for MAML-TRPO."),
        ({"a": -9}, "No. One step changes the return by -9.0 [-11.5, -6.5] for a, a loss."),
        ({"untrained": (0, 0)}, "No. It changes nothing for Untrained."),
        (
            {"a": 1},
            "Cannot tell. The change in return is unclear at 1.0 [-1.5, 3.5] for a: about 10 seeds would tell.",
        ),
        (
            {"a": 0},
            "Cannot tell. The change in return is unclear at 0.0 [-2.5, 2.5] for a: it would take over 100 seeds to tell.",
        ),
        (
            {"a": 5, "b": (0, 0)},
            "For some methods. One step raises the return by 5.0 [2.5, 7.5] for a. It changes nothing for b.",
        ),
        (
            dict(zip("abcde", (7, 5, 9, 8, 6), strict=True)),
            "Yes. One step raises the return by between 5.0 [2.5, 7.5] for b and 9.0 [6.5, 11.5] for c (5 methods).",
        ),
    ],
)
def test_does_adapting_help(gains, answer):
    found = ask("help", adaptation=adaptation(gains))
    assert (found.answer, found.cautions) == (answer, [])


@pytest.mark.parametrize(
    ("gains", "answer"),
    [
        ({"a": 5, "b": (9, 2)}, "b. After one step, b leads a by 4.0 [1.5, 6.5] in return."),
        (
            {"a": 5, "b": (6, 2)},
            "Cannot tell. After one step, b leads a by 1.0 [-1.5, 3.5] in return: about 10 seeds would tell.",
        ),
        ({"a": 5, "b": 5}, "Neither: after one step, a and b score exactly the same."),
        (
            {"oracle-ppo": 50, "a": 5, "b": (9, 2), "c": (8.5, 0)},
            "Cannot tell. After one step, b leads c by 0.5 [-4.5, 5.5] in return: it would take over 100 seeds to tell. It is clearly ahead of 1 of the 2 others.",
        ),
    ],
)
def test_which_method_is_better(gains, answer):
    found = ask("better", adaptation=adaptation(gains))
    assert found.answer == answer
    assert ("oracles are left out" in found.cautions) == (len(gains) > 2)


def test_the_seeds_that_are_asked_for_tell_in_four_studies_of_five():
    needed = seeds_needed(0.7 + np.array(WOBBLE)[:, None], None, 100).seeds
    studies = np.random.default_rng(0).normal(0.7, 1, (4000, needed))
    assert 0.77 < (stats.ttest_1samp(studies, 0, axis=1).pvalue < 0.05).mean() < 0.86


def test_tasks_that_all_seeds_share_are_not_outweighed_by_more_seeds():
    table = adaptation({"a": (1, 0.01)})
    table["return"] += table["step"] * (10 * table["task"] - 5)
    assert "it would take more tasks to tell" in ask("help", adaptation=table).answer


def test_one_seed_a_failed_run_and_unlike_protocols_stand_beside_the_finding():
    table = adaptation({"a": 1}, wobble=[0.0])
    table["return"] += table["step"] * (2 * table["task"] - 1)
    cautions = ["the protocols in adaptation on navigation differ in actions", "about no finding"]
    failures = [{"run": f"b on {env}, seed 1", "env": env} for env in ("navigation", "ml10")]
    about = zip(cautions, (["adaptation", "navigation"], ["adaptation", "ml10"]), strict=True)
    manifest = {"failures": failures, "cautions": [{"text": t, "about": a} for t, a in about]}
    manifest, table = manifest | {"methods": {}}, table.assign(algo="maml-vpg")
    (found,), general = study_findings(manifest, {"adaptation": table})
    assert found.answer.endswith("one seed cannot say how many would tell, so start with 5.")
    assert found.cautions == [
        "there is only one seed, and another may come out otherwise",
        cautions[0],
        "b on navigation, seed 1 failed, and what it lacks is left out",
    ]
    assert general == cautions[1:]
    assert "  Caution: there is only one seed" in as_text([found])


def test_which_layers_move():
    def part(measure, kind, condition, values):
        return by_layer(values, "value", measure=measure, kind=kind, condition=condition)

    moved = {"hidden1": 0.0, "hidden2": 0.2, "head": (1.5, 0.1)}
    table = pd.concat(
        [
            part(
                "cka_linear", "similarity", "adapted", {"hidden1": 1, "hidden2": 0.999, "head": 0.9}
            ),
            part("relative_change", "distance", "adapted", moved),
            part("relative_change", "distance", "shuffled", {"head": 0.25}),
        ]
    ).assign(step=1, against="initial")
    found = ask("move", rep_change=table, adaptation=adaptation({"maml-trpo": 1}))
    assert found.answer == (
        "MAML-TRPO: head moves most, with a relative change of 1.50 [1.25, 1.75], where a shuffled"
        " step gives 0.25; nothing changes in hidden 1."
    )
    assert found.cautions[0] == "CKA misses some of this: it stays above 0.99 in a layer that moves"
    assert (
        found.cautions[-1] == "adapting has no clear gain for MAML-TRPO, so this may describe noise"
    )
    still = table.query("measure == 'relative_change'").assign(value=0.0)
    assert ask("move", rep_change=still).answer == "MAML-TRPO: no layer moves."


@pytest.mark.parametrize(
    ("shares", "answer"),
    [
        (
            {"hidden1": (15, 1), "head": 5},
            "hidden 1 earns most, with 15.0 [12.5, 17.5], or 75% of the gain in return.",
        ),
        (
            {"hidden1": (5.5, 1), "head": 4.5},
            "cannot tell whether hidden 1 or head earns more (about 10 seeds would tell); hidden 1 leads, with 5.5 [3.0, 8.0], or 55% of the gain in return.",
        ),
        (
            {"hidden1": (1, 1), "head": 0},
            "there is no clear gain in return to share out, at 1.0 [-1.5, 3.5].",
        ),
        (
            {"hidden1": 0, "head": (9, 1)},
            "only head adapts, for a gain in return of 9.0 [6.5, 11.5].",
        ),
    ],
)
def test_which_layers_earn_the_gain(shares, answer):
    table = by_layer(shares)
    table["adapts"] = table["layer"].map(shares) != 0
    assert ask("earn", attribution=table).answer == f"MAML-TRPO: {answer}"


def test_which_layers_suffice():
    table = by_layer({"hidden1": 10, "hidden2": (17, 1), "head": 19, "all": 20})
    assert ask("suffice", sufficiency=table).answer == (
        "A layer suffices if alone it gains 80% of what all do. MAML-TRPO: yes for head (95%); no for"
        " hidden 1 (50%); cannot tell for hidden 2 (85%), where about 10 seeds would tell. Together"
        " they have a gain in return of 20.0."
    )
    idle = by_layer({"head": 0, "all": (0, 1)})
    assert "even all layers together have no clear gain" in ask("suffice", sufficiency=idle).answer


@pytest.mark.parametrize(
    ("learned", "lost", "answer"),
    [
        (0.9, (0.6, 0.1), "from 0.1 to 0.900, and then forgets 0.60 [0.35, 0.85]."),
        (0.9, (0, 0), "from 0.1 to 0.900, and forgets nothing."),
        (
            0.9,
            (0.1, 0.1),
            "and may or may not forget (0.10 [-0.15, 0.35]: about 10 seeds would tell).",
        ),
        (0.125, (0, 0), "from 0.1 to 0.125, and forgets nothing."),
    ],
)
def test_what_is_learned_and_forgotten(learned, lost, answer):
    cells = [
        {"stage": s, "eval_task": t, "success": learned if s > t else 0.1}
        for s in range(3)
        for t in range(2)
    ]
    matrix = rows_of({"untrained ewc": lambda e: cells}, unit="order").assign(**{"return": 1.0})
    metrics = rows_of({"untrained ewc": lambda e: [{"value": lost[0] + lost[1] * e}]}, unit="order")
    tables = {
        "continual_matrix": matrix,
        "continual_metrics": metrics.assign(score="success", metric="forgetting"),
    }
    found = ask(
        "forgotten", **{k: table.assign(protocol="sequential") for k, table in tables.items()}
    )
    assert found.answer.startswith("Untrained + EWC takes a task's success rate from")
    assert found.answer.endswith(answer)
    assert any("nothing to forget" in each for each in found.cautions) == (learned < 0.5)


def sequences(areas):
    """Each seed has an order of its own, whose difficulty all methods share."""
    rows = [
        {"method": label, "seed": seed, "order": 0, "order_id": seed, "value": 10 * seed + value}
        for label, values in areas.items()
        for seed, value in enumerate(values)
    ]
    constants = {"family": "navigation", "split": "test", "protocol": "sequential"}
    return pd.DataFrame(rows).assign(score="return", metric="auc", **constants)


def test_which_learns_a_sequence_fastest():
    def answer(areas):
        metrics = sequences(areas)
        tables = {"continual_metrics": metrics, "continual_progress": metrics}
        found = comparing.which_learns_fastest(tables, written)
        return found and found.text

    assert answer({"a": (0, 0, 0), "b": (3, 4, 5)}) == (
        "b. On average while a task is being learned, b leads a by 4.0 [1.5, 6.5] in return."
    )
    assert answer({"a": (0, 0, 0), "b": (0, 1, 2)}).startswith("Cannot tell.")
    assert answer({"a": (0, 0, 0)}) is None


def test_sequences_are_compared_on_the_seeds_that_both_methods_have():
    metrics = sequences({"a": (3, 4, 5, 90), "b": (0, 0, 0)})
    (row,) = comparing.differences(metrics).numbers.to_dict("records")
    paired = stats.ttest_rel([3, 14, 25], [0, 10, 20]).confidence_interval()
    assert (row["method"], row["other"], row["seeds"]) == ("a", "b", 3)
    assert [row["value"], row["low"], row["high"]] == pytest.approx([4, *paired])
    apart = metrics.query("(method == 'a') == (seed == 3)")
    assert comparing.differences(apart).numbers.empty


def test_which_layers_forget():
    table = by_layer(
        {"hidden1": (15, 1), "hidden2": 5}, "value", "order", score="return", lost=20.0
    )
    table["cka_linear"] = table["layer"].map({"hidden1": 0.9, "hidden2": 0.5})
    matrix = table.assign(protocol="sequential", success=np.nan)

    def answer(shares):
        tables = {"continual_attribution": shares, "continual_matrix": matrix}
        return continual.QUESTIONS[1].answer(tables, written).text

    assert answer(table) == (
        "maml-trpo: hidden 1 forgets most, with 15.0 [12.5, 17.5], or 75% of the return lost."
        " By CKA, hidden 2 drifts most."
    )
    kept = table.assign(value=0.0, lost=0.0)
    assert "no clear loss" in answer(kept)
    cancelling = table.assign(value=table["layer"].map({"hidden1": 8.0, "hidden2": -7.0}), lost=1.0)
    assert "no clear loss" in answer(cancelling.query("seed == 0 and order == 0"))


def test_the_command_the_report_and_python_agree_and_a_label_stays_text(
    study, tmp_path, no_comparison_figures
):
    label = "<script>a</script> & {b} $c$"
    status, printed = study(methods=["maml-trpo", {"algo": "anil-vpg", "label": label}])
    findings, page = (
        ma.load_study(tmp_path / "out").findings(),
        (tmp_path / "out/report.html").read_text(),
    )
    assert status == 0 and findings in printed and label in " ".join(findings.split())
    assert "<script>" not in page
    shown = " ".join(html.unescape(re.sub("<[^>]+>", " ", page.partition("<details")[0])).split())
    assert " ".join(findings.partition("\n")[2].split()) in shown


def test_which_measure_tracks_behaviour():
    def steps(e):
        changes = {"change_relative_change": 1, "change_rsa": 0, "change_cka_linear": -1}
        return [
            {"iteration": n, "scale": 1.0, "kl": 9 * n + e, "return_change": 0.0}
            | {name: slope * (9 * n + e) if slope else n % 2 for name, slope in changes.items()}
            for n in range(3)
        ]

    assert ask("measure", grounding=rows_of({"a": steps})).answer == (
        "a: at one step size, the KL of the actions is ranked best by relative change, at 1.00, and"
        " then RSA, at 0; against linear CKA, at -1.00."
    )


def test_a_correlation_is_taken_within_each_seed():
    def steps(sign):
        rows = ({"iteration": n, "kl": n + 9 * sign, "change_rsa": sign * n} for n in range(3))
        return [row | {"scale": 1.0, "return_change": 0.0} for row in rows]

    table = rows_of({"a": steps}, wobble=(-1, 1, -1))
    assert "RSA, at -0.3 [-1.0, 1.0]" in ask("measure", grounding=table).answer


def test_an_oracle_is_known_by_its_column_whatever_it_is_called():
    table = adaptation({"Upper bound": 30, "oracle-ppo": 20, "b": 5})
    table["algo"] = table["method"].map({"Upper bound": "oracle-ppo"}).fillna("maml-ppo")
    findings, _ = study_findings(
        {"methods": {}, "cautions": [], "failures": []}, {"adaptation": table}
    )
    assert findings[1].answer.startswith("oracle-ppo. After one step, oracle-ppo leads b by 15")
