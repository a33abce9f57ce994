"""The command line: arguments, progress and error messages. Nothing else prints."""

import signal
import sys
import warnings
from importlib import import_module
from typing import Any, NoReturn

from maml_analysis.cli.arguments import parse
from maml_analysis.errors import (
    EnvironmentFault,
    InputError,
    NumericalError,
    RunWarning,
    WorkerError,
)
from maml_analysis.streams import survive_closed_streams


def main(*command: str, **defaults: Any) -> NoReturn:
    """Run `maml-analysis`, or in a script the given command followed by the script's arguments."""
    survive_closed_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run([*command, *sys.argv[1:]], **defaults))


def run(arguments: list[str], **defaults: Any) -> int:
    """The exit status: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    try:
        name, flags = parse(arguments)
        with warnings.catch_warnings():
            warnings.simplefilter("default", RunWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            # Imported late, so that --help and a mistyped flag do not wait for PyTorch.
            commands = import_module("maml_analysis.cli.commands")
            return int(commands.dispatch(name, flags, defaults))
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except (NumericalError, EnvironmentFault, WorkerError, OSError, MemoryError) as error:
        _say("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
        return 1
    except KeyboardInterrupt as interrupt:
        _say("\n".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]))
        return 130


def _say(message: str) -> None:
    print(message, file=sys.stderr)
