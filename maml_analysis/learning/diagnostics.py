"""Plain words for a run that is not learning."""

from collections.abc import Iterator, Sequence

import numpy as np

from maml_analysis.learning.loop import Metrics
from maml_analysis.learning.phases import Phase
from maml_analysis.scores import Scores

_WINDOW = 10
_CHECK_GAIN_EVERY = 50
_FAILED_SEARCHES = 5
_ADVICE = ("another inner_lr, or more episodes or shots to adapt on", "more tasks in an iteration")


def complaints(phase: Phase, history: Sequence[Metrics], scores: Scores) -> Iterator[str]:
    """What has just become worth saying, given the metrics of all iterations so far."""
    schedule, iteration = phase.schedule, int(history[-1]["iteration"])
    every = max(_CHECK_GAIN_EVERY, schedule.num_iterations // 10)
    due = iteration == schedule.num_iterations or iteration % every == 0
    window = _WINDOW * (every // _CHECK_GAIN_EVERY if due else 1)
    history = [row for row in history[-window:] if row["iteration"] > phase.begins]
    gains = [row["gain"] for row in history]
    has_one_episode = getattr(phase.method.policy.network, "trial_episodes", None) == 1
    if schedule.training_steps and not has_one_episode and due and len(gains) >= 3:
        gain, error = np.mean(gains), np.std(gains, ddof=1) / np.sqrt(len(gains))
        if gain <= 2 * error or not history[-1]["inner_step_size"]:
            yield (
                f"no gain from adapting at iteration {iteration}: the {scores.first} gained "
                f"{gain:+.3g} (standard error {error:.2g}) over the last {len(gains)} iterations. "
                f"Train for longer, or try {_ADVICE[phase.method.policy.network.has_memory]}."
            )
    failed = [row.get("line_search_accepted") == 0 for row in history[-_FAILED_SEARCHES - 1 :]]
    is_stuck = failed[-_FAILED_SEARCHES:] == [True] * _FAILED_SEARCHES
    is_solved = any(history[-1].get(f"post_{score.name}") == score.best for score in scores)
    if is_stuck and sum(failed) == _FAILED_SEARCHES and not is_solved:
        yield (
            f"the line search failed {_FAILED_SEARCHES} times in a row at iteration {iteration}, "
            "so the policy is not changing. Try a smaller inner_lr or a larger cg_damping."
        )
