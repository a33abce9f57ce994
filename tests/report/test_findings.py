"""Each sentence of the findings, from tables whose answer is known."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maml_analysis as ma
from maml_analysis.analyses.catalogue import all_summaries, prepared
from maml_analysis.report.evidence import Evidence
from maml_analysis.scores import BY_RETURN, BY_SUCCESS
from maml_analysis.study.findings import as_text, study_findings
from tests.builders import ROOT

WOBBLE = (-1.0, 0.0, 1.0)
"""Each seed's own offset. Its 95% interval is 2.48 to either side."""
PLAIN = {"analyses": [], "cautions": [], "failures": []}


def rows_of(methods, wobble=WOBBLE, units=2):
    """`methods` maps a label to a function from a seed's offset to the rows of each of its tasks."""
    rows = [
        {"method": label, "seed": seed, "task": number, **row}
        for label, make in methods.items()
        for seed, offset in enumerate(wobble)
        for number in range(units)
        for row in make(offset)
    ]
    return pd.DataFrame(rows).assign(task_class="x", algo="maml-vpg")


def adaptation(gains, wobble=WOBBLE, units=2):
    def make(gain, size):
        return lambda e: [
            {"step": 0, "return": -40.0},
            {"step": 1, "return": -40 + gain + size * e},
        ]

    pairs = {k: gain if isinstance(gain, tuple) else (gain, 1) for k, gain in gains.items()}
    table = rows_of({k: make(*pair) for k, pair in pairs.items()}, wobble, units)
    return table.assign(success=np.nan)


def by_layer(values, column="gain", **constants):
    def make(e):
        pairs = {k: v if isinstance(v, tuple) else (v, 0) for k, v in values.items()}
        return [{"layer": k, column: value + size * e} for k, (value, size) in pairs.items()]

    return rows_of({"a": make}).assign(success_gain=np.nan, **constants)


def ask(words, scores=BY_RETURN, manifest=PLAIN, **tables):
    parts = {("navigation", "test"): prepared(Evidence(tables, scores))}
    (found,) = [f for f in study_findings(manifest, parts)[0] if words in f.question]
    return found.answer


@pytest.mark.parametrize(
    ("gains", "answer"),
    [
        ({"a": 20}, "Yes. One step raises the return by 20.0 [17.5, 22.5] for a."),
        ({"a": -9}, "No, it does harm. One step lowers the return by 9.0 [6.5, 11.5] for a."),
        ({"a": (0, 0)}, "Cannot tell. One step was not seen to change the return."),
        ({"a": 1}, "Cannot tell. One step changes the return by 1.0 [-1.5, 3.5] for a."),
        (
            {"a": 9, "b": -9},
            "Yes, for a; it harms b. One step changes the return by 9.0 [6.5, 11.5] for a and -9.0 [-11.5, -6.5] for b.",
        ),
        (
            dict(zip("abcde", (7, 5, 9, 8, 0), strict=True)),
            "Yes, for 4 of the 5 methods; cannot tell for e. One step raises the return by between 5.0 [2.5, 7.5] for b and 9.0 [6.5, 11.5] for c.",
        ),
        (
            {"a": 3, "b": 0},
            "Cannot tell. One step changes the return by 3.0 [0.5, 5.5] for a and 0.0 [-2.5, 2.5] for b. Among 2 methods, chance could give that.",
        ),
    ],
)
def test_does_adapting_help(gains, answer):
    found = ask("help", adaptation=adaptation(gains))
    assert (found.text, found.cautions) == (answer, [])


@pytest.mark.parametrize("success", ["lucky", 0.0, 1.0])
def test_a_lucky_or_a_stuck_success_does_not_hide_a_rising_return(success):
    table = adaptation({"a": 20}, units=40)
    table["success"] = 0.1 * (table.index == 1) if success == "lucky" else success
    assert ask("help", adaptation=table).text.startswith("Yes. One step raises the return by 20.0")
    found = ask("help", BY_SUCCESS, adaptation=table)
    assert found.verdict == "Cannot tell in success rate; in return, yes."
    assert "raises the return by 20.0 [17.5, 22.5]" in found.text
    assert ("success rate by 0.00 [-0.09, 0.09]" in found.text) == (success != "lucky")


def test_the_declared_score_decides_and_another_that_disagrees_gets_a_word():
    table = adaptation({"a": 1})
    table["success"] = 0.07 + table["step"] * (0.5 + 0.01 * table["seed"])
    assert ask("help", BY_SUCCESS, adaptation=table).text == (
        "Yes. One step raises the success rate by 0.510 [0.485, 0.535] for a."
        " Less clearly, it changes the return by 1.0 [-1.5, 3.5] for a."
    )
    table["return"] -= 20 * table["step"]
    assert (
        "The scores disagree: it lowers the return by 19.0"
        in ask("help", BY_SUCCESS, adaptation=table).text
    )


@pytest.mark.parametrize(
    ("gains", "answer"),
    [
        (
            {"a": 5, "b": (9, 2)},
            "b. After one step, the lead of b over a is 4.0 [1.5, 6.5] in return.",
        ),
        (
            {"a": 5, "b": (6, 2)},
            "Cannot tell. After one step, the lead of b over a is 1.0 [-1.5, 3.5] in return.",
        ),
        (
            {"a": (0, 0), "b": (0, 0)},
            "Cannot tell. After one step, no difference in return was seen between a and b.",
        ),
        (
            {"a": 50, "b": (51, 2)},
            "It is a tie: a matches b to within 4.6 in return, under a tenth of the gain. After one step, the lead of b over a is 1.0 [-1.5, 3.5] in return.",
        ),
        (
            {"a": (50, 1.9), "b": (51, 2)},
            "b. After one step, the lead of b over a is 1.00 [0.75, 1.25] in return. Yet a matches b to within 4.5 in return, under a tenth of the gain.",
        ),
        (
            {"a": 0, "b": (19, 2), "c": (18.5, 0)},
            "Cannot tell. After one step, the lead of b over c is 0.5 [-4.5, 5.5] in return. b is ahead of a.",
        ),
        (
            {"a": (0, 20), "b": (9, 2), "c": 5},
            "Cannot tell. After one step, the lead of b over c is 4.0 [1.5, 6.5] in return. The lead over a is not clear.",
        ),
    ],
)
def test_which_method_is_better(gains, answer):
    assert ask("better", adaptation=adaptation(gains)).text == answer


def test_a_studys_own_margin_decides_a_match():
    table = adaptation({"a": 50, "b": (51, 2)})
    wide, narrow = (ask("better", BY_RETURN.choosing(margin=m), adaptation=table) for m in (4, 3))
    assert (wide.verdict, narrow.verdict) == (
        "It is a tie: a matches b to within 4 in return.",
        "Cannot tell.",
    )


def test_methods_that_never_succeed_are_no_tie_and_their_returns_are_given():
    table = adaptation({"a": 5, "b": (9, 2)}, units=300).assign(success=0.0)
    found = ask("better", BY_SUCCESS, adaptation=table)
    assert found.verdict == "Cannot tell in success rate; b in return."
    assert found.text.endswith("The lead of b over a is 4.0 [1.5, 6.5] in return.")


def test_a_lead_is_never_negative():
    table = adaptation({"a": 5, "b": (6, 2)}, wobble=(*WOBBLE, 90)).query(
        "method == 'a' or seed < 3"
    )
    assert ask("better", adaptation=table).text.endswith(
        "the lead of b over a is 1.0 [-1.5, 3.5] in return, on the 3 seeds that both have."
    )


def test_an_oracle_is_known_by_its_column_whatever_it_is_called():
    table = adaptation({"Upper bound": 90, "oracle-ppo": 20, "b": (5, 0)})
    table["algo"] = table["method"].map({"Upper bound": "oracle-ppo"}).fillna("maml-ppo")
    found = ask("better", adaptation=table)
    assert (found.verdict, found.cautions) == ("oracle-ppo.", ["oracles are left out"])


def test_one_caution_is_printed_and_few_seeds_are_said_once():
    cautions = ["the protocols in adaptation on navigation differ in actions", "about no finding"]
    failures = [{"run": f"b on {env}, seed 1", "env": env} for env in ("navigation", "ml10")]
    about = zip(cautions, (["adaptation", "navigation"], ["adaptation", "ml10"]), strict=True)
    manifest = PLAIN | {
        "failures": failures,
        "cautions": [{"text": t, "about": a} for t, a in about],
    }

    def findings(wobble):
        tables = {"adaptation": adaptation({"a": 20, "b": 90}, wobble)}
        return study_findings(manifest, {("navigation", "test"): Evidence(tables, BY_RETURN)})

    found, general = findings(WOBBLE)
    failed = "b on navigation, seed 1 failed, and what that lacks is left out"
    assert (found[0].answer.cautions, general) == ([failed, cautions[0]], cautions[1:])
    assert (as_text(found).count("Caution:"), as_text(found).count("3 seeds. So few")) == (2, 1)
    assert found[0].table.iloc[0].tolist()[2:] == ["20.0 [17.5, 22.5]", "19, 20, 21", "helps"]
    assert "seeds" not in as_text(findings(range(5))[0])
    assert [f.answer.verdict for f in findings([0])[0]] == ["Cannot tell from one seed."] * 2


def test_which_layers_move():
    def part(measure, kind, condition, values):
        return by_layer(values, "value", measure=measure, kind=kind, condition=condition)

    moved = {"hidden1": 0.0, "hidden2": 0.2, "head": (1.5, 0.1)}
    table = pd.concat(
        [
            part(
                "cka_linear",
                "similarity",
                "adapted",
                {"hidden1": 1, "hidden2": 0.999, "head": (0.9, 0.01)},
            ),
            part("relative_change", "distance", "adapted", moved),
            part("relative_change", "distance", "shuffled", {"head": 0.25}),
        ]
    ).assign(step=1, against="initial")
    found = ask("move", rep_change=table, adaptation=adaptation({"a": 1}))
    assert found.text == (
        "The head moves most. For a, the relative change of the head is 1.50 [1.25, 1.75], and 0.250"
        " after a shuffled step."
    )
    assert found.cautions[:2] == [
        "adapting has no clear gain for a, so this may describe noise",
        "CKA misses some of this: it stays above 0.99 in a layer that moves",
    ]
    assert ask("move", rep_change=table.query("measure == 'cka_linear'")).verdict == found.verdict
    assert (
        ask("move", rep_change=table.query("layer != 'hidden2'")).verdict == "Only the head moves."
    )
    still = table.query("measure == 'relative_change'").assign(value=0.0)
    assert ask("move", rep_change=still).text == "No layer was seen to move."


def attribution(shares):
    table = by_layer(shares)
    return table.assign(adapts=table["layer"].map(shares) != 0)


@pytest.mark.parametrize(
    ("shares", "answer"),
    [
        (
            {"hidden1": (15, 1), "head": 5},
            "Hidden layer 1 earns most. For a, hidden layer 1 has 15.0 [12.5, 17.5], or 75% of a gain in return of 20.0 [17.5, 22.5].",
        ),
        (
            {"hidden1": (15, -9), "hidden2": (4, 9), "head": 14},
            "Cannot tell. For a, hidden layer 1 has 15 [-7, 37], or 45% of a gain in return of 33.0.",
        ),
        (
            {"hidden1": (1, 1), "head": 0},
            "Cannot tell. For a, there is no clear gain in return to share out, at 1.0 [-1.5, 3.5].",
        ),
        (
            {"hidden1": 0, "head": (9, 1)},
            "Only the head earns. For a, the gain in return is 9.0 [6.5, 11.5].",
        ),
    ],
)
def test_which_layers_earn_the_gain(shares, answer):
    assert ask("earn", attribution=attribution(shares)).text == answer


def test_which_layers_suffice_against_the_better_whole_step():
    def answer(alone, own):
        return ask(
            "suffice", sufficiency=by_layer(alone), attribution=attribution({"head": own})
        ).text

    alone = {"hidden1": 10, "hidden2": (17, 1), "head": 20.4, "all": 20}
    assert answer(alone, 5) == (
        "The head suffices, and hidden layer 1 falls short. For a, the head alone gains 20.4 in return,"
        " or 102% of a tuned step of all layers, on 2 tasks. To suffice is to gain 80%."
    )
    assert answer(alone, 27.5).startswith(
        "Each layer falls short. For a, the head alone gains 20.4 in return, or 74% of the run's own step"
    )
    assert "even the run's own step has no clear gain" in answer({"head": 0, "all": (0, 1)}, (1, 1))


def sequence(learned, final, alone=np.nan, seeds=range(3), method="a"):
    """Tables for tasks that start at 0. `learned` and `final` give a seed's score on each task."""
    matrix, progress = [], []
    for seed in seeds:
        tasks = len(learned(seed))
        for task, (then, now) in enumerate(zip(learned(seed), final(seed), strict=True)):
            own = {
                "seed": seed,
                "order_id": seed,
                "eval_task": task,
                "task_id": task,
                "eval_class": "vwxyz"[task],
            }
            matrix += [
                own
                | {
                    "stage": stage,
                    "success": 0 if stage <= task else then if stage == task + 1 else now,
                }
                for stage in range(tasks + 1)
            ]
            by_itself = alone(seed)[task] if callable(alone) else alone
            progress += [
                own | {"stage": task + 1, "step": step, "success": then, "success_alone": by_itself}
                for step in range(3)
            ]
    metrics = [
        {
            "seed": seed,
            "order_id": seed,
            "score": "success",
            "metric": metric,
            "value": np.mean(learned(seed)),
        }
        for seed in seeds
        for metric in ("auc", "transfer_auc")
    ]
    same = {
        "method": method,
        "protocol": "sequential",
        "order": 0,
        "return": np.nan,
        "algo": "maml-ppo",
    }
    tables = {"matrix": matrix, "progress": progress, "metrics": metrics}
    return {f"continual_{name}": pd.DataFrame(rows).assign(**same) for name, rows in tables.items()}


@pytest.mark.parametrize(
    ("lost", "verdict", "later"),
    [
        (0.6, "earlier tasks get worse.", "falls by 0.600 [0.575, 0.625]."),
        (-0.2, "earlier tasks go on improving.", "rises by 0.200 [0.175, 0.225]."),
        (0.01, "cannot tell whether any are forgotten.", "changes by -0.010 [-0.035, 0.015]."),
    ],
)
def test_what_is_learned_and_forgotten(lost, verdict, later):
    tables = sequence(lambda s: [0.69 + 0.01 * s] * 2, lambda s: [0.7 - lost] * 2)
    found = ask("forgotten", BY_SUCCESS, **tables)
    rise = "a task's success rate goes from 0 to 0.700 [0.675, 0.725] as it is learned"
    assert found.text == f"Tasks are learned; {verdict} For a, {rise}, and later {later}"


def test_no_loss_in_a_few_episodes_is_not_taken_for_none():
    found = ask("forgotten", BY_SUCCESS, **sequence(lambda s: [1] * 5, lambda s: [1] * 5))
    room = stats.binomtest(0, 5).proportion_ci().high
    assert found.details["a", "loss in success rate by the end"].usual == pytest.approx(
        (0, -room, room)
    )
    assert found.verdict == "Tasks are learned; cannot tell whether any are forgotten."


def test_a_task_that_is_not_learned_is_named_and_left_out_of_a_second_number():
    tables = sequence(
        lambda s: [0.9, 0, 0.9, 0.9, 0.9], lambda s: [0.09 + 0.01 * s, 0] + [0.09 + 0.01 * s] * 3
    )
    assert ask("forgotten", BY_SUCCESS, **tables).text.endswith(
        "falls by 0.600 [0.581, 0.619]. But w was hardly learned; on the others it changes by -0.800 [-0.825, -0.775]."
    )
    idle = sequence(lambda s: [0.01 * s] * 2, lambda s: [0] * 2)
    assert "little to forget" in ask("forgotten", BY_SUCCESS, **idle).cautions[0]


def summary(name, tables):
    evidence = prepared(Evidence(tables, BY_SUCCESS))
    table, make, _ = all_summaries(BY_SUCCESS)[name]
    return make(evidence.tables[table], evidence).numbers


def test_transfer_is_from_curves_that_are_averaged_over_seeds_first():
    ours, alone = (
        np.array([[0.5, 0.8], [0.6, 0.2], [0.7, 0.5]]),
        np.array([[0.2, 0.9], [0.4, 0.1], [0.95, 0.2]]),
    )

    def transfer(weights):
        a, b = (np.average(each, 0, weights) for each in (ours, alone))
        return np.mean((a - b) / (1 - b))

    tables = sequence(ours.__getitem__, ours.__getitem__, alone.__getitem__)
    found = summary("continual_metrics", tables).query("metric == 'transfer_auc'").iloc[0]
    assert found["value"] == pytest.approx(transfer(None)) != np.mean((ours - alone) / (1 - alone))
    pulls = [3 * (transfer(1 + 1e-6 * own) - transfer(None)) / 1e-6 for own in np.eye(3)]
    assert found["value"] - found["low"] == pytest.approx(
        stats.t.ppf(0.975, 2) * stats.sem(pulls), rel=1e-4
    )


def test_sequences_are_compared_on_the_seeds_that_both_methods_have():
    ours = sequence(lambda s: [(0.4, 0.6, 0.8, 0)[s]] * 2, lambda s: [0, 0], seeds=range(4))
    theirs = sequence(lambda s: [0.1 * s] * 2, lambda s: [0, 0], method="b")
    tables = {
        k: pd.concat([ours[k], theirs[k].eval("order_id = 2 * seed")], ignore_index=True)
        for k in ours
    }
    (row,) = summary("continual_comparison", tables).to_dict("records")
    paired = stats.ttest_rel([0.4, 0.6, 0.8], [0, 0.1, 0.2]).confidence_interval()
    assert [row[key] for key in ("seeds", "value", "low", "high")] == pytest.approx(
        [3, 0.5, *paired]
    )
    assert ask("fastest", BY_SUCCESS, **tables).text.startswith(
        "a. While a task is being learned, the lead of a over b is 0.50 [0.25, 0.75] in success rate"
    )


def test_stored_passes_through_the_same_order_count_as_one():
    first, again = (
        sequence(lambda s, x=x: [x] * 2, lambda s: [0] * 2, seeds=[0]) for x in (0.4, 0.6)
    )
    tables = {
        k: pd.concat([first[k], again[k].assign(order=1, order_id=1)], ignore_index=True)
        for k in first
    }
    found = summary("continual_metrics", tables).iloc[0]
    assert (found["value"], found["interval_over"]) == (0.5, "none")


def test_which_layers_forget_says_nothing_of_drift():
    table = by_layer(
        {"hidden1": (15, 1), "hidden2": 5, "head": 0}, "value", score="return", lost=20.0
    )
    table = table.rename(columns={"task": "order"}).assign(cka_linear=np.linspace(0, 1, len(table)))
    assert ask("forget?", continual_attribution=table).text == (
        "Hidden layer 1 forgets most. For a, hidden layer 1 has 15.0 [12.5, 17.5], or 75% of a loss"
        " in return of 20.0."
    )
    assert "no clear loss" in ask("forget?", continual_attribution=table.assign(lost=0.0)).text


def steps(**slopes):
    return lambda e: [
        {"iteration": n, "scale": 1.0, "kl": n + 9 * e, "return_change": 0.0}
        | {
            f"change_{name}": (e if slope == "by seed" else slope) * n + n % 2 / 9
            for name, slope in slopes.items()
        }
        for n in range(3)
    ]


def test_which_measure_tracks_behaviour():
    found = ask("measure", grounding=rows_of({"a": steps(relative_change=1, cka_linear=-1)}))
    assert found.text == (
        "The relative change tracks it best. For a at one step size, the rank correlation with the KL"
        " of the actions is 1.00 for relative change and -1.00 for linear CKA."
    )
    alike = rows_of({"a": steps(relative_change=1, rsa=1)})
    assert ask("measure", grounding=alike).verdict == "The relative change and RSA track it."


def test_a_correlation_is_taken_within_each_seed():
    found = ask("measure", grounding=rows_of({"a": steps(rsa="by seed")}, wobble=(-1, 1, -1)))
    assert found.verdict == "Cannot tell." and "-0.3 [-1.0, 1.0] for RSA" in found.text


def test_the_command_the_report_and_python_agree_and_a_label_stays_text(
    study, tmp_path, no_comparison_figures
):
    label = "<script>a</script> & {b} $c$"
    status, printed = study(methods=["maml-trpo", {"algo": "anil-vpg", "label": label}])
    findings = ma.load_study(tmp_path / "out").findings()
    page = (tmp_path / "out/report.html").read_text()
    assert status == 0 and findings in printed and label in " ".join(findings.split())
    assert "<script>" not in page
    unfolded = re.sub("(?s)<details.*?</details>", "", page)
    shown = " ".join(html.unescape(re.sub("<[^>]+>", " ", unfolded)).split())
    assert " ".join(findings.partition("\n")[2].split()) in shown


def test_the_shipped_findings_say_what_differs_and_what_is_shared():
    demo, ml10 = (
        " ".join(ma.load_study(ROOT / "results" / k).findings().split()) for k in ("demo", "ml10")
    )
    assert "That gain is not the one above, since it has 20 tasks, not 40." in demo
    assert "share their" not in demo and "differ in" not in demo
    assert "5 of the 6 methods share their first 250 iterations." in ml10
    assert "steps (3M for Multi-task PPO and 4.4M for ANIL-" in ml10 and "nor tuned" not in ml10


def test_one_lucky_success_changes_no_verdict():
    table = adaptation({"a": 4, "b": (4, 1.01)}, units=300).assign(success=0.0)
    lucky = table.assign(success=0.1 * (table.index == 1))
    for words in ("help", "better"):
        before, after = (ask(words, BY_SUCCESS, adaptation=each) for each in (table, lucky))
        assert before.verdict == after.verdict and "return" in after.text
    assert ma.estimate(lucky, "success")["high"][0] == ma.estimate(table, "success")["high"][0]


def test_a_rival_with_one_seed_is_named_as_the_reason():
    table = adaptation({"a": 50, "b": (9, 2), "c": 5}).query("method != 'c' or seed == 0")
    assert ask("better", adaptation=table).text.endswith(
        "a is ahead of b. There is only one seed of c."
    )


def test_the_winner_is_the_one_that_is_ahead_on_the_seeds_that_both_have():
    table = adaptation({"a": 5, "b": (9, 2)}, wobble=(*WOBBLE, 90)).query(
        "method == 'a' or seed < 3"
    )
    assert ask("better", adaptation=table).verdict == "b."


def test_an_oracle_is_no_rival_in_a_sequence_either():
    ours = [
        sequence(lambda s, x=x: [x + 0.01 * s * x] * 2, lambda s: [0, 0], method=k)
        for k, x in zip("abc", (0.9, 0.6, 0.2), strict=True)
    ]
    tables = {name: pd.concat([each[name] for each in ours], ignore_index=True) for name in ours[0]}
    tables["continual_metrics"].loc[lambda rows: rows["method"] == "a", "algo"] = "oracle-ppo"
    found = ask("fastest", BY_SUCCESS, **tables)
    assert (found.verdict, found.cautions) == ("b.", ["oracles are left out"])


def test_a_task_that_was_solved_from_the_start_can_be_forgotten():
    tables = sequence(lambda s: [0.4 + 0.01 * s] * 2, lambda s: [0, 0])
    tables["continual_matrix"].loc[lambda rows: rows["stage"] == 0, "success"] = 0.4
    found = ask("forgotten", BY_SUCCESS, **tables)
    assert found.verdict == "Earlier tasks get worse." and "task" not in " ".join(found.cautions)
    assert "v " not in found.text
