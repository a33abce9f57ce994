"""A whole study from one script, with a network and a measure that it defines.

python examples/own_study.py
"""

import numpy as np
from torch import Tensor, nn

import maml_analysis as ma


class Residual(nn.Module):
    def __init__(self, observation_shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(observation_shape[0], 32), nn.Tanh())
        self.block = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.Tanh())
        self.readout = nn.Linear(32, outputs)

    def forward(self, observations: Tensor) -> Tensor:
        x = self.embed(observations)
        return self.readout(x + self.block(x))


def largest_change(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.abs(after - before).max())


rep_change = {"measures": ["cka_linear", largest_change], "n_tasks": 5, "adapt_steps": 1}
plan = {
    "methods": ["maml-trpo"],
    "seeds": 2,
    "settings": {"network": Residual, "num_iterations": 25},
    "analyses": {"adaptation": {}, "attribution": {}, "rep_change": rep_change},
}
study = ma.run_study(plan, out="runs/own-study", workers=2)
print(study.summary("return"), study.summary("attribution"), sep="\n")
study.figure("attribution").savefig("runs/own-study/layers.pdf")
