"""The policy after adapting to one task."""

from typing import Any

from maml_analysis.analyses.adaptation import AdaptationSettings
from maml_analysis.api.analyses import RunLike
from maml_analysis.api.keywords import with_settings
from maml_analysis.config.analyses import HILL_CLIMB
from maml_analysis.errors import InputError
from maml_analysis.instruments.opening import open_analysed
from maml_analysis.learning.module import PolicyModule, as_module
from maml_analysis.learning.recurrent.module import MemoryModule
from maml_analysis.sequences.sequence import named_task
from maml_analysis.store.run import open_run
from maml_analysis.workers.isolation import isolated

_ONLY_FOR_SCORING = (
    *("tuning_tasks", "tune_on"),
    *("n_tasks", "goals_per_class", "classes", "eval_episodes", "tag", "out", "score"),
)


@with_settings(AdaptationSettings)
@isolated()
def adapt_to(
    run: RunLike, task: Any, steps: int = 1, **settings: Any
) -> PolicyModule | MemoryModule:
    """The policy after `steps` inner steps on one task, as a `torch.nn.Module` with `act`.

    `task` is a `Task`, its parameters or the name of its class.
    """
    if settings.get("step_scales"):
        raise InputError("adapt_to takes one step_scale; `adaptation` chooses among step_scales")
    if settings.get("episodes"):
        raise InputError("adapt_to takes given steps; `adaptation` chooses how to spend episodes")
    if steps != 1 and settings.get("adapt_steps") not in (None, steps):
        raise InputError("give steps or adapt_steps, not both")
    given = {"adapt_steps": steps} | AdaptationSettings.given(settings)
    analysed = open_analysed(open_run(run), AdaptationSettings.parse(given))
    if len(analysed.iterations) > 1:
        raise InputError("adapt_to takes one checkpoint")
    actions = [] if analysed.settings.adapt_with == HILL_CLIMB else ["actions"]
    analysed.settings.warn_if_given([*_ONLY_FOR_SCORING, *actions], "adapt_to")
    (group,) = analysed.groups([named_task(analysed, task)])
    params = analysed.adapted(group, group.start(analysed.params))
    own = {name: value[0] for name, value in params.items()}
    return as_module(analysed.policy, own, analysed.family.flattener(), analysed.settings.seed)
