"""Meta-World's v2 rewards and successes over whole trajectories, in a file for each kind of task.

They keep the stock code's oddities, since the point is to give the same numbers.
"""

from maml_analysis.envs.metaworld.rewards import buttons, carrying, fixtures, pushing, tools

CLASSES = {
    f"{name}-v3": task_class
    for kind in (buttons, carrying, fixtures, pushing, tools)
    for name, task_class in kind.CLASSES.items()
}
