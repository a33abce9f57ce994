"""The command line: arguments, progress and error messages. Nothing else prints."""

import signal
import sys
import warnings
from importlib import import_module
from typing import Any, NoReturn

from maml_analysis.analyses.catalogue import ANALYSES
from maml_analysis.cli.arguments import parse
from maml_analysis.errors import (
    EnvironmentFault,
    InputError,
    NumericalError,
    RunWarning,
    StudyError,
    WorkerError,
)
from maml_analysis.streams import survive_closed_streams
from maml_analysis.workers import forking

_MODULES = {  # For a command, and for its workers.
    "train": ("api.training", "assembly"),
    "analysis": ("api.analyses", "instruments.layers"),
    "study": ("cli.study", "study.execute"),
}


def main(*command: str, **defaults: Any) -> NoReturn:
    """Run `maml-analysis`, or in a script the given command followed by the script's arguments."""
    survive_closed_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(_run([*command, *sys.argv[1:]], defaults, is_whole_program=True))


def run(arguments: list[str], **defaults: Any) -> int:
    """The exit status: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    return _run(arguments, defaults, is_whole_program=False)


def _run(arguments: list[str], defaults: dict[str, Any], is_whole_program: bool) -> int:
    try:
        name, flags = parse(arguments)
        if is_whole_program:
            _import_ahead(name, flags)
        with warnings.catch_warnings():
            warnings.simplefilter("default", RunWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            # Imported late, so that --help and a mistyped flag do not wait for PyTorch.
            commands = import_module("maml_analysis.cli.commands")
            return int(commands.dispatch(name, flags, defaults))
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except (
        NumericalError,
        EnvironmentFault,
        StudyError,
        WorkerError,
        OSError,
        MemoryError,
    ) as error:
        _say("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
        return 1
    except RuntimeError as error:
        if "can't allocate memory" not in str(error):  # PyTorch has no class for it on the CPU.
            raise
        _say("error: the memory ran out. Lower the batch, the episodes' length or --workers")
        return 1
    except KeyboardInterrupt as interrupt:
        _say("\n".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]))
        return 130


def _import_ahead(name: str, flags: dict[str, Any]) -> None:
    """The command's modules here, and at the same time those of its workers."""
    if not (needs := _MODULES.get("analysis" if name in (*ANALYSES, "analyse") else name)):
        return
    own, workers = ([f"maml_analysis.{each}"] for each in needs)
    is_metaworld = str(flags.get("env")).lower().startswith(("ml1", "ml45"))
    family = ["maml_analysis.envs.metaworld.family"] if is_metaworld else []
    if str(flags.get("workers")) != "1" and not flags.get("scheduler"):
        forking.begin_importing(workers + family)
    forking.import_for_good(own + family)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
