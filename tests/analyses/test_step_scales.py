"""Which step scale a sweep chooses, and when it doubts its choice."""

import numpy as np
import pandas as pd
import pytest

from maml_analysis.analyses.adaptation.tuning import best_scale


def chosen(scales, returns, success=None, score="return"):
    sweep = pd.DataFrame({"step_scale": scales, "return": returns, "success": success})
    return best_scale(sweep.dropna(subset="return"), scales, score)


@pytest.mark.parametrize(
    ("scales", "peak", "best", "doubt"),
    [
        ([0, 0.1, 0.3, 1, 3], 0.5, 0.3, "between 0.1 and 1"),
        ([3, 1, 0.3, 0.1], 0.7, 1, "between 0.3 and 3"),
        ([0.25, 0.5, 1, 2, 4], 0.1, 0.25, "smallest"),
        ([0, 1, 2], 0.6, 1, "smallest"),
        ([0.25, 0.5, 1], 3, 1, "largest"),
        ([0.25, 0.5, 1, 2, 4], 0.7, 0.5, None),
        ([0, 0.1, 1], -1, 0, None),
        ([1], 3, 1, None),
    ],
)
def test_a_grid_that_may_miss_the_peak_is_doubted(scales, peak, best, doubt):
    found, doubts = chosen(scales, -((np.array(scales) - peak) ** 2))
    assert found == best
    assert [doubt in each for each in doubts] == ([True] if doubt else [])


def test_a_coarse_grid_will_do_on_a_plateau_unless_long_steps_blow_up():
    assert chosen([1, 10, 100, 1000], [0.5, 0.74, 0.75, 0.74]) == (100, [])
    assert "between 10 and 1000" in chosen([1, 10, 100, 1000], [0.5, 0.74, 0.75, np.nan])[1][0]


def test_success_may_choose_another_scale_than_return():
    sweep = [0.25, 0.5, 1, 2, 4], [7, 9, 6, 8, 1], [0.6, 0.7, 0.8, 0.8, 0.1]
    assert chosen(*sweep, score="success") == (2, [])
    best, (doubt,) = chosen(*sweep)
    assert (best, "less success than 1" in doubt) == (0.5, True)
