"""Your own remedy: a pull towards the parameters that the sequence began with.

maml-analysis continual --run runs/x --remedy examples/return_to_start.py:Homeward
"""

import torch

import maml_analysis as ma

Tensors = dict[str, torch.Tensor]


class Homeward(ma.Remedy):
    default_penalty = 0.01

    def before_task(self, params: Tensors) -> Tensors:
        if not self.memory:  # It is handed from task to task, and restored on a resume.
            self.memory.update({name: params[name] for name in self.names})
        return params

    def loss(self, params: Tensors) -> torch.Tensor:
        distances = [(params[name] - self.memory[name]).square().sum() for name in self.names]
        return torch.stack(distances).sum() / 2
