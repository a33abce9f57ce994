"""The errors and warnings that reach users."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause."""


class NumericalError(RuntimeError):
    """A loss, action or simulator state stopped being finite."""


class EnvironmentFault(RuntimeError):
    """A user's code raised. The message holds its traceback, and any task."""


class WorkerError(RuntimeError):
    """Workers kept dying on the same jobs."""


class StudyError(RuntimeError):
    """So much of a study failed that it has no results. The message has the first cause."""


class Cancelled(BaseException):
    """Whoever sent this work to a cluster has gone. Like Ctrl-C, it is not a failure."""


class RunWarning(UserWarning):
    """Something that should be known before a run's numbers are trusted."""


class FindingWarning(RunWarning):
    """A caution about one run's result. A study says it in its findings, for all seeds at once."""


class UndefinedMeasureWarning(UserWarning):
    """A measure has no value for its input."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name outside `valid`, with a valid name that it may be a slip for."""
    names = list(valid)
    nearest = nearest_name(name, names)
    hint = f" Did you mean {nearest!r}?" if nearest else ""
    listing = f" Valid: {', '.join(names)}." if 0 < len(names) <= (16 if nearest else 32) else ""
    return InputError(f"unknown {kind} {name!r}.{hint}{listing}")


def nearest_name(name: object, valid: Iterable[str]) -> str | None:
    by_key = {each.lower().lstrip("-"): each for each in valid}
    found = get_close_matches(str(name).lower().lstrip("-"), by_key, n=1, cutoff=0.65)
    return by_key[found[0]] if found else None
