"""From a family's name to the family. Simulators are imported only when named."""

from dataclasses import fields
from typing import Any

from maml_analysis.config.family import FamilySettings, names_code
from maml_analysis.config.resolve import BANDIT_NAME, env_name
from maml_analysis.envs.bandit import Bandit
from maml_analysis.envs.family import Family
from maml_analysis.envs.navigation import Navigation
from maml_analysis.envs.tabular import TabularMDP
from maml_analysis.errors import InputError, unknown_name

LOCOMOTION = ("cheetah-dir", "cheetah-vel", "ant-dir", "ant-vel", "ant-goal")
EXAMPLES = (
    "navigation",
    "bandit-k5-n10",
    "gaussian-bandit-k5-n10",
    "tabular-mdp",
    *LOCOMOTION,
    "ml1-reach-v3",
    "ml10",
    "ml45",
)
"""One name of each built-in kind."""


def make_family(name: str, **settings: Any) -> Family:
    """The task family called `name`, such as "navigation", "ml10" or "my_env.py:make".

    `settings` are those of docs/families.md, such as `max_path_length` or `task_range`.
    """
    name = env_name(name)
    given = FamilySettings.parse(settings).family_settings()
    kind, defaults = _look_up(name)
    accepted = {field.name for field in fields(kind)}
    for key, value in given.items():
        if key not in accepted and value is not False:
            raise InputError(f"the setting {key} does not apply to {name}")
    return kind(name=name, **defaults | {key: given[key] for key in given.keys() & accepted})


def settings_of(family: Family) -> dict[str, Any]:
    """The family's settings as resolved."""
    names = {field.name for field in fields(family)} & FamilySettings.model_fields.keys()
    return {name: getattr(family, name) for name in names}


def _look_up(name: str) -> tuple[type[Family], dict[str, Any]]:
    if names_code(name):
        from maml_analysis.envs.user.family import UserFamily

        return UserFamily, {}
    if name == "navigation":
        return Navigation, {}
    if name == "tabular-mdp":
        return TabularMDP, {}
    if bandit := BANDIT_NAME.fullmatch(name):
        return Bandit, {"arms": int(bandit[2]), "gaussian": bool(bandit[1])}
    if name in LOCOMOTION:
        return _locomotion(name)
    if name in ("ml10", "ml45") or name.startswith("ml1-"):
        from maml_analysis.envs.metaworld.family import MetaWorld

        return MetaWorld, {}
    raise unknown_name("family", name, EXAMPLES)


def _locomotion(name: str) -> tuple[type[Family], dict[str, Any]]:
    from maml_analysis.envs.locomotion.family import Direction, Goal, Velocity
    from maml_analysis.envs.locomotion.robots import ANT, CHEETAH

    cheetah, ant = {"robot": CHEETAH, "alive_bonus": 0.0}, {"robot": ANT, "alive_bonus": 0.05}
    families: dict[str, tuple[type[Family], dict[str, Any]]] = {
        "cheetah-dir": (Direction, cheetah),
        "cheetah-vel": (Velocity, cheetah | {"task_range": (0.0, 2.0), "peak": 0.0}),
        "ant-dir": (Direction, ant),
        "ant-vel": (Velocity, ant | {"task_range": (0.0, 3.0), "peak": 1.0}),
        "ant-goal": (Goal, ant | {"task_range": (-3.0, 3.0), "peak": 4.0}),
    }
    return families[name]
