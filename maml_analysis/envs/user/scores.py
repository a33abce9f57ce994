"""The scores that a user's environment declares."""

from typing import Any

from maml_analysis.errors import InputError
from maml_analysis.scores import BY_RETURN, Score, Scores


def declared_scores(listed: Any, owner: str) -> Scores:
    """From its attribute `scores`, which lists the main one first."""
    items = [listed] if isinstance(listed, str | Score) else listed
    # An attribute of that name may be the environment's own business, such as a game's tally.
    if not isinstance(items, list | tuple) or not any(map(_declares, items)):
        return BY_RETURN
    if wrong := [item for item in items if not _declares(item)]:
        wanted = 'an ma.Score, "return" or "success"'
        raise InputError(f"{owner}: each of its scores is {wanted}, not {wrong[0]!r}")
    found = [BY_RETURN.named(item) if isinstance(item, str) else item for item in items]
    if len({score.name for score in found}) < len(found):
        raise InputError(f"{owner} lists one of its scores twice")
    ours = [score for name in BY_RETURN.names for score in found if score.name == name]
    return Scores(tuple(dict.fromkeys([*ours, *found])), found[0])


def _declares(item: Any) -> bool:
    return isinstance(item, Score) or (isinstance(item, str) and item in BY_RETURN.names)
