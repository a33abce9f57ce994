"""From a family's name to the family. Simulators are imported only when named."""

from collections.abc import Callable, Mapping
from typing import Any

from maml_analysis.config.family import UNCHECKED, FamilySettings
from maml_analysis.config.family_names import family_name
from maml_analysis.envs.abilities import Trial, UsersOwn
from maml_analysis.envs.bandit import Bandit
from maml_analysis.envs.family import Family
from maml_analysis.envs.navigation import Navigation
from maml_analysis.envs.tabular import TabularMDP
from maml_analysis.errors import InputError

_Recipe = tuple[type[Family], dict[str, Any]]


def make_family(name: str | Callable[..., Any], **settings: Any) -> Family:
    """The task family called `name`, such as "navigation", "Pendulum-v1" or "my_env.py:make".

    `name` may also be your environment's class. `settings` are those of docs/families.md, such as
    `max_path_length` or `vary`. Your own is tried out first.
    """
    if isinstance(family := _untried(name, settings), UsersOwn):
        family.try_out()
    return family


def known_family(name: str, settings: Mapping[str, Any], trial: Trial | None) -> Family:
    """That of a run, which has had its trial."""
    if isinstance(family := _untried(name, settings), UsersOwn):
        family.recall(trial)
    return family


def _untried(name: str | Callable[..., Any], settings: Mapping[str, Any]) -> Family:
    parsed = family_name(name)
    given = FamilySettings.parse(settings).family_settings()
    kind, defaults = _KINDS[parsed.kind](parsed.name)
    if given.get("conventions") and (given["conventions"] == UNCHECKED) != (parsed.kind == "user"):
        raise InputError(
            f"the setting conventions cannot be {given['conventions']} in {parsed.name}"
        )
    accepted = kind.setting_names()
    for key, value in given.items():
        if key not in accepted and value is not False:
            raise InputError(f"the setting {key} does not apply to {parsed.name}")
    own = {key: given[key] for key in given.keys() & accepted}
    return kind(name=parsed.name, **{**parsed.arguments, **defaults, **own})


def understood_settings(name: str) -> set[str]:
    parsed = family_name(name)
    return _KINDS[parsed.kind](parsed.name)[0].setting_names()


def settings_of(family: Family) -> dict[str, Any]:
    """The family's settings as resolved."""
    return {name: getattr(family, name) for name in family.setting_names()}


def _user(name: str) -> _Recipe:
    from maml_analysis.envs.user.family import UserFamily

    return UserFamily, {}


def _metaworld(name: str) -> _Recipe:
    from maml_analysis.envs.metaworld.family import MetaWorld

    return MetaWorld, {}


def _labelled(name: str) -> _Recipe:
    from maml_analysis.envs.few_shot import FewShot
    from maml_analysis.envs.labelled import Sinusoid

    return Sinusoid if name == "sinusoid" else FewShot, {}


def _locomotion(name: str) -> _Recipe:
    from maml_analysis.envs.locomotion.family import Direction, Goal, Velocity
    from maml_analysis.envs.locomotion.robots import ANT, CHEETAH

    cheetah, ant = {"robot": CHEETAH, "alive_bonus": 0.0}, {"robot": ANT, "alive_bonus": 0.05}
    families: dict[str, _Recipe] = {
        "cheetah-dir": (Direction, cheetah),
        "cheetah-vel": (Velocity, cheetah | {"task_range": (0.0, 2.0), "peak": 0.0}),
        "ant-dir": (Direction, ant),
        "ant-vel": (Velocity, ant | {"task_range": (0.0, 3.0), "peak": 1.0}),
        "ant-goal": (Goal, ant | {"task_range": (-3.0, 3.0), "peak": 4.0}),
    }
    return families[name]


_KINDS: dict[str, Callable[[str], _Recipe]] = {
    "navigation": lambda name: (Navigation, {}),
    "tabular-mdp": lambda name: (TabularMDP, {}),
    "bandit": lambda name: (Bandit, {}),
    "locomotion": _locomotion,
    "metaworld": _metaworld,
    "labelled": _labelled,
    "user": _user,
}
