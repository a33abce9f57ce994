"""Every Meta-World class against its stock environment."""

import pytest

from maml_analysis.envs.metaworld.rewards import CLASSES
from tests.stock_metaworld import assert_matches_stock


@pytest.mark.parametrize("name", CLASSES)
def test_fast_path_matches_stock_with_the_goal_shown(name):
    assert_matches_stock(name, noises=[0.3, 1.0], reveal_task=True)
