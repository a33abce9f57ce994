"""Your own network: any feed-forward module from [N, *observation_shape] to [N, outputs].

maml-analysis train --network examples/residual_network.py:Residual --out runs/residual
"""

from torch import Tensor, nn


class Residual(nn.Module):
    """Its layers are its children with parameters: `embed`, `block` and `readout`, the head."""

    def __init__(self, observation_shape: tuple[int, ...], outputs: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(observation_shape[0], width), nn.Tanh())
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.Tanh())
        self.readout = nn.Linear(width, outputs)

    def forward(self, observations: Tensor) -> Tensor:
        x = self.embed(observations)
        return self.readout(x + self.block(x))
