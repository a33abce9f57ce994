"""A policy that rescales its observations."""

import numpy as np
import pytest
import torch

import maml_analysis as ma
from maml_analysis.api.request import read_request
from maml_analysis.learning.module import PolicyModule
from tests.builders import TINY, problem

SCALING = {"input_offset": (0.25, -1.0), "input_scale": (4.0,)}


def test_it_equals_a_plain_policy_on_rescaled_observations():
    plain, params, _ = problem()
    plain, scaled = plain.policy, problem(**SCALING)[0].policy
    observations = torch.tensor(np.random.default_rng(0).normal(size=(1, 6, 2)))
    by_hand = torch.stack([4 * (observations[..., 0] - 0.25), observations[..., 1] + 1], dim=-1)
    expected = plain.network.forward(plain.for_tasks(params, 1), by_hand)
    found = scaled.network.forward(scaled.for_tasks(params, 1), observations)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        PolicyModule(scaled, params, lambda x: x).double()(observations), expected
    )


def test_too_many_numbers_are_refused(tmp_path):
    with pytest.raises(ma.InputError, match="input_scale has 3 numbers, and navigation observes 2"):
        ma.train(**TINY, input_scale=(1, 1, 1), out=tmp_path / "run")


def test_a_run_starts_only_from_one_that_scales_alike(tmp_path):
    first = ma.train(**TINY, **SCALING, out=tmp_path / "first")
    with pytest.raises(ma.InputError, match="needs input_offset"):
        ma.train(**TINY, init_from=first.path, input_offset=[9], out=tmp_path / "second")
    second = ma.train(**TINY, init_from=first.path, out=tmp_path / "second")
    assert second.config.input_offset == first.config.input_offset != ()


def test_a_record_without_the_settings_is_not_given_the_presets(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 1, "env": "ml10"}')
    request = read_request({"config": tmp_path / "config.json", "out": tmp_path / "run"})
    assert request.config.input_scale == ()


def test_an_imported_metaworld_policy_reads_raw_observations(tmp_path, command):
    layers = torch.nn.Sequential(torch.nn.Linear(39, 5), torch.nn.Linear(5, 4))
    torch.save(layers.state_dict() | {"sigma": torch.zeros(4)}, tmp_path / "policy.pt")
    settings = "--env", "ml10", "--activation", "tanh", "--inner-lr", 0.1
    assert command("import", tmp_path / "policy.pt", *settings, "--out", tmp_path / "run")[0] == 0
    config = ma.load_run(tmp_path / "run").config
    assert (config.input_offset, config.input_scale) == ((), ())
