"""Your own analysis: one function from a run and its tasks to a table.

maml-analysis analyse examples/weight_change.py:weight_change --run runs/nav
"""

import pandas as pd
from torch.nn.utils import parameters_to_vector

import maml_analysis as ma


def weight_change(run: ma.Run, tasks: list[ma.Task]) -> pd.DataFrame:
    """How far does one step move each layer's weights?"""
    before, rows = run.policy(), []
    for task in tasks:
        after = ma.adapt_to(run, task)
        for layer, old in before.named_children():
            start = parameters_to_vector(old.parameters())
            end = parameters_to_vector(after.get_submodule(layer).parameters())
            rows.append(
                {"task": task, "layer": layer, "value": (end - start).norm() / start.norm()}
            )
    return pd.DataFrame(rows)
