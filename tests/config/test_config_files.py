"""Settings files as people save them, and the order in which settings apply."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import maml_analysis as ma
from maml_analysis.api.request import read_request
from maml_analysis.config.labels import method_label
from maml_analysis.study.spec import StudySpec, read_study
from tests.builders import resolved

CLEAN = "inner_lr: 0.001\nhidden_sizes: [8, 4]\nfirst_order: true\n"
THEIRS = """\
env-name: "AntVel-v2"
env-kwargs: {low: 0.5, high: 2.0, normalization_scale: 10.0, max_episode_steps: 100}
gae-lambda: 1.0
hidden-sizes: [64, 64]
nonlinearity: "tanh"
fast-batch-size: 7
num-steps: 2
fast-lr: 0.3
num-batches: 500
max-kl: 1.0e-2
"""


@pytest.fixture
def read(tmp_path):
    def config_of(content, **flags):
        path = tmp_path / "settings.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_request({"config": path, **flags}).config

    return config_of


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3").replace("_", "-"),
        CLEAN.replace("[8, 4]", "8 4") + "gamma:\n",
        CLEAN.replace("[8, 4]", "'[8, 4]'") + "meta_batch_size: '2e1'\n",
        "# naïve comment\n---\n" + CLEAN.replace("true", "Yes").replace("[8, 4]", "8, 4"),
        '\ufeff{\r\n\t"inner-lr": 1e-3,\r\n\t"hidden_sizes": [8, 4],\r\n\t"first_order": true\r\n}',
    ],
    ids=range(8),
)
def test_ordinary_variants_read_the_same(content, read):
    assert read(content) == read(CLEAN)
    assert read(content).inner_lr == 0.001


BOMB = "a0: &a0 [1, 1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("iner_lr: 1", "'iner_lr'. Did you mean 'inner_lr'"),
        ("seed: 1\nseed: 2", 'duplicate key "seed"'),
        ("inner_lr: 1\ninner-lr: 2", "repeated key 'inner_lr'"),
        ("inner_lr: 0,1", "inner_lr = '0,1'"),
        ("inner_lr: .nan", "finite"),
        ("{algo: maml-vpg, inner_lr: 0,3}", "a comma ends inner_lr: 0, .* without one"),
        ("{seed: 1, inner_lr:0.3}", "inner_lr:0.3 needs a space after its colon"),
        ("seed: 1\ninner_lr:0.3\ngamma: 1", "inner_lr:0.3 needs a space after its colon"),
        ("inner_lr:0.3", "with that space"),
        ("iner_lr:", "Did you mean 'inner_lr'"),
        ("input_scale: [0,5, 1,5]", "decimal commas"),
        ("seed: true", "expected a number"),
        ("just words", "name: value"),
        ("hidden_sizes: 1,024", "one number or several"),
        ("hidden_sizes: 1,280", "one number or several"),
        ("hidden_sizes: [2,048]", "one number or several"),
        ("task_range: 0,5 1,5", "decimal commas"),
        ("seed: 1\n\tgamma: 1", "line 2 has a tab"),
        ("seed: 1\n# naïve".encode("cp1252"), "line 2 is not UTF-8 text. Save"),
        ("seed:\u00a01\ngamma: 1", "line 1 has a no-break space"),
        ("adapt_steps: 1e8", "limit of --adapt-steps is 10,000"),
        ("eval_tasks: 100000000", "limit of --eval-tasks"),
        ("env: bandit-k1000000000-n10", "--env .* the limit is 100,000"),
        ("env: bandit-k5-n10000000000", "memory"),
        ("seed: [1", "line 1"),
        (b"seed: \xff\xfe\xfd", "settings.yaml"),
        ("seed: !!python/name:math.pi", "constructor"),
        ("#" * 300_000, "limit of 256 KB"),
        ("seed: " + "[" * 100, "nested deeper"),
        (BOMB, "aliases are expanded"),
        ("seed: &a [*a]", "contains itself"),
        ("meta_batch_size: 100000000", "memory"),
        ("hidden_sizes: [1000000, 1000000]", "memory"),
        ("env-name: Hopper-v2", "unknown env-name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_the_cause(content, message, read):
    with pytest.raises(ma.InputError, match=message):
        read(content)


def test_flags_override_the_file_which_overrides_the_preset(read):
    config = read("env: bandit-k4-n7\nseed: 1\nmeta_batch_size: 2", seed=3)
    assert (config.seed, config.meta_batch_size) == (3, 2)
    assert (config.inner_lr, config.adapt_batch_size, config.gamma) == (0.5, 7, 0.99)


def test_a_runs_own_config_repeats_it_or_takes_another_method(tiny, read):
    run = tiny()
    content = (run.path / "config.json").read_text()
    assert read(content) == run.config
    assert read(content, algo="anil-ppo").adapted_groups == ("head",)


def test_a_flag_changes_the_files_method_and_nothing_else(read):
    config = read("algo: anil-trpo\nadapt_layers: head\ncurvature: true", algo="maml-trpo")
    assert (config.adapt_layers, config.curvature) == (("all",), True)
    assert read(THEIRS, algo="promp").curvature


def test_a_users_file_gets_no_preset():
    assert resolved({"env": "ml_env.py:make"}).hidden_sizes == (64, 64)


def test_pytorch_maml_rl_files_keep_that_tools_conventions(read):
    expected = {
        "env": "ant-vel",
        "task_range": (0.5, 2.0),
        "action_scale": 0.1,
        "control_step": 0.05,
        "max_path_length": 100,
        "alive_bonus": 0.05,
        "adapt_batch_size": 7,
        "adapt_steps": 2,
        "inner_lr": 0.3,
        "num_iterations": 500,
        "loss_average": "episodes",
        "curvature": False,
        "fisher_fraction": 1,
    }
    assert read(THEIRS).model_dump(include=set(expected)) == expected
    assert read("env-name: Bandit-K50-v0\nfast-batch-size: 100").env == "bandit-k50-n100"
    assert read(THEIRS, fisher_fraction=0.2).fisher_fraction == 0.2


def test_a_scripts_method_holds_for_a_file_that_names_none(tmp_path):
    (tmp_path / "theirs.yaml").write_text(THEIRS)
    request = read_request({"config": tmp_path / "theirs.yaml"}, {"algo": "anil-trpo"})
    assert request.config.adapted_groups == ("head",)


def test_a_file_with_every_line_commented_out_changes_nothing(read):
    assert read("# seed: 3\n") == read("") == read("seed: 0")


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "inner_lr": st.floats(0, 1e6),
            "seed": st.integers(0, 2**40),
            "hidden_sizes": st.lists(st.integers(1, 300), min_size=1, max_size=3),
            "input_offset": st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=2),
            "first_order": st.booleans(),
        },
    ),
    st.sampled_from([", ", " "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_file_means_what_the_keywords_do(tmp_path_factory, values, separator, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "generated.yaml"
    lines = [
        f"{key}: {separator.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in values.items()
    ]
    for text in (newline.join(lines), json.dumps(values)):
        path.write_bytes(text.encode(encoding))
        assert read_request({"config": path}).config == read_request(values).config


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("seeds: 1,2,3", {"seeds": [1, 2, 3]}),
        ("seeds: 1 2 3", {"seeds": [1, 2, 3]}),
        ("seeds: 0-4", {"seeds": 5}),
        ("seeds: [1-3, 7]", {"seeds": [1, 2, 3, 7]}),
        ("analyses: {probe: {}, rep_change}", {"analyses": ["probe", "rep_change"]}),
        ("seeds: '3'", {"seeds": 3}),
        ("methods: maml-trpo, anil-trpo", {"methods": ["maml-trpo", "anil-trpo"]}),
        ("families: navigation ml10", {"families": ["navigation", "ml10"]}),
        ("analyses: probe, rep-change", {"analyses": ["probe", "rep_change"]}),
        ("analyses:", {"analyses": []}),
        (
            "analyses: {probe: {tag: 1.10, seed: }}",
            {"analyses": {"probe": {"tag": "1.10", "seed": None}}},
        ),
        ("analyses: {probe: {methods: 0.10}}", {"analyses": {"probe": {"methods": ["0.10"]}}}),
        ("name:\nsettings:\nsweep:\nseeds:\nfamilies:", {}),
        ("name: 2024-01-02", {"name": "2024-01-02"}),
        ('name: "\\ud83d\\ude00"', {"name": "\U0001f600"}),
        (
            "methods: [{algo: promp, label: 0.10}]",
            {"methods": [{"algo": "promp", "label": "0.10"}]},
        ),
        ("sweep:\n  inner: vpg, ppo", {"sweep": {"inner": ["vpg", "ppo"]}}),
    ],
)
def test_a_study_as_people_type_it(typed, clean, tmp_path):
    (tmp_path / "s.yaml").write_text(
        typed if typed[:7] == "methods" else f"methods: promp\n{typed}"
    )
    expected = StudySpec.parse({"name": "s", "methods": ["promp"]} | clean)
    assert read_study(tmp_path / "s.yaml", "s") == expected


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"env": "bandit-k5-n10", "adapt_layers": "body head"}, "maml-trpo"),
        ({"reveal_task": True}, "maml-trpo, task shown"),
        ({"learn_rates": True, "context_size": 2}, "maml-trpo, learned rates, with a context"),
        ({"algo": "metasgd-vpg", "learn_rates": False}, "metasgd-vpg, fixed rates"),
        ({"algo": "promp", "curvature": False}, "promp, without curvature"),
        ({"algo": "untrained", "init_from": "x"}, "untrained, pre-trained"),
    ],
)
def test_a_label_names_whatever_makes_another_method(settings, label):
    assert method_label(resolved(settings)) == label


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("methods: [{algo: maml-vpg, inner_lr: 0,3}]", "a comma ends inner_lr: 0"),
        (
            "methods: [{algo: maml-vpg, label: Ours, head only}]",
            "'head only' over. Put .* in quotes",
        ),
        ("methods: [{algo: maml-vpg, iner_lr: }]", "Did you mean 'inner_lr'"),
        ("analyses: {probe: {n_tasks: 1,000}}", "a comma ends n_tasks: 1"),
        ("analyses: {probe: {n_task: }}", "Did you mean 'n_tasks'"),
        ("settings: {inner_lr:0.3}", "needs a space"),
        ("sweep:\n  inner_lr: 0,3", "one number or two"),
        ("seed:", "Did you mean 'seeds'"),
        ("seeds: 4-0", "goes upwards"),
        ("presets: 1", "remove the line"),
        (
            "analyses: {continual: {learner: ppo, steps_per_task: 1e15}}",
            "limit of --steps-per-task",
        ),
        ("analyses: {continual: {ppo_settings: {batch_steps: 1e15}}}", "limit of --batch-steps"),
        (
            json.dumps({"analyses": {"probe": {"sweep": {k: [*range(200)] for k in "abcd"}}}})[
                1:-1
            ],
            "1,600,000,000 points, over the limit",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_a_slip_in_a_study_file_is_refused_with_its_likely_cause(typed, message, tmp_path):
    (tmp_path / "s.yaml").write_text(
        typed if typed[:7] == "methods" else f"methods: promp\n{typed}"
    )
    with pytest.raises(ma.InputError, match=message):
        ma.run_study(tmp_path / "s.yaml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
