"""The meta-update on a GPU. Without one these are skipped."""

import pytest
import torch

import maml_analysis as ma
from maml_analysis.store.run import state_of
from tests.builders import checkpoint_bytes
from tests.user_parts import Residual

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CRITIC = {"baseline": "critic", "minibatches": 2, "max_grad_norm": 1.0, "inputs": "standardized"}
CASES = [
    *({"algo": f"{method}-{how}"} for method in ("maml", "anil") for how in ("vpg", "ppo", "trpo")),
    {"algo": "cavia-trpo"},
    {"algo": "metasgd-vpg"},
    {"algo": "multitask-ppo", **CRITIC},
    {"algo": "maml-ppo", "pretrain_iterations": 1, "learn_tensor_rates": True, **CRITIC},
    {"algo": "maml-ppo", "minibatches": 5, "unadapted_weight": 0.5},
    {"env": "tabular-mdp", "bound_unadapted": True},
    {
        "max_path_length": 100,
        "adapt_steps": 2,
    },  # Enough samples for the Fisher matrix to draw some.
    {"inner": "trpo"},
    {"network": Residual},
]


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_the_gpu_ends_near_the_cpu(settings, tiny):
    settings = {"activation": "tanh", "cg_damping": 0.1} | settings
    runs = [tiny(device, device=device, workers=2, **settings) for device in ("cuda", "cpu")]
    on_gpu, on_cpu = (state_of(run).params for run in runs)
    assert any(not torch.equal(on_gpu[k], v) for k, v in state_of(runs[0], 0).params.items())
    torch.testing.assert_close(on_gpu, on_cpu, rtol=1e-2, atol=1e-3)


def test_a_run_on_the_gpu_resumes_to_the_same_bits(tiny):
    settings = {"algo": "maml-ppo", "device": "cuda", "save_every": 1, **CRITIC}
    half = tiny("half", num_iterations=1, **settings)
    ma.train(resume=half, num_iterations=2, device="cuda", workers=1)
    assert checkpoint_bytes(half) == checkpoint_bytes(tiny("whole", **settings))
