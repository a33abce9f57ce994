"""Flags, generated from the settings. Values stay text: the settings validate them."""

import argparse
import re
from importlib.metadata import version
from typing import Any, NoReturn, get_args, get_origin

from maml_analysis.config.analyses import ANALYSES, RenderSettings
from maml_analysis.config.base import Settings, choices, flag
from maml_analysis.config.commands import ImportSettings, StudyExecution
from maml_analysis.config.family import FamilySettings
from maml_analysis.config.training import ALIASES, Execution, TrainConfig
from maml_analysis.errors import InputError, unknown_name

_USAGE: dict[str | None, list[str]] = {"--run": ["--run RUN"], "source": ["SOURCE"]}
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "off", "0"), False)
_RUN = ("--run", "The run folder.")
_COMMANDS: dict[str, tuple[str | None, tuple[str, str] | None, tuple[type[Settings], ...]]] = {
    "train": (
        "Meta-train a policy. Precedence: defaults < the family's preset < --config < flags.",
        None,
        (Execution, TrainConfig),
    ),
    **{name.replace("_", "-"): (model.__doc__, _RUN, (model,)) for name, model in ANALYSES.items()},
    "render": (RenderSettings.__doc__, _RUN, (RenderSettings,)),
    "study": (
        StudyExecution.__doc__,
        ("source", "A YAML or JSON file, or demo."),
        (StudyExecution,),
    ),
    "figures": (
        "Redraw figures, summary tables and reports from stored tables.",
        ("source", "A run, a study, or a folder of them."),
        (),
    ),
    "import": (
        ImportSettings.__doc__,
        ("source", "The folder or file to read."),
        (ImportSettings,),
    ),
    "envs": ("List the task families, with their sizes and presets.", None, ()),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Before Python 3.14, argparse takes -1e-1 and -1,1 for flags.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help")


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    """The command, and only the flags that were given."""
    arguments = [re.sub(r"^--[\w-]+", lambda m: m[0].replace("_", "-"), word) for word in arguments]
    if arguments and not arguments[0].startswith("-"):
        arguments[0] = arguments[0].replace("_", "-")
        if arguments[0] not in _COMMANDS:
            raise unknown_name("command", arguments[0], _COMMANDS)
    description = "What changes inside a meta-learned policy when it adapts, and what it forgets."
    parser = _Parser("maml-analysis", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("maml-analysis"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    known: dict[str, list[str]] = {}
    for name, (about, target, models) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            usage=" ".join(["%(prog)s", *_USAGE.get(target and target[0], []), "[options]"]),
            help=about,
            description=about,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        actions = [command.add_argument(target[0], help=target[1])] if target else []
        actions += [_add_flag(command, model, key) for model in models for key in _in_order(model)]
        known[name] = [word for action in actions for word in action.option_strings]
    own = known.get(arguments[0], []) if arguments else []
    namespace, unknown = parser.parse_known_args(_without_truth_words(arguments, own))
    flags = vars(namespace)
    name = flags.pop("command")
    if unknown and not unknown[0].startswith("-"):
        raise InputError(f"{unknown[0]!r} belongs to no flag. See maml-analysis {name} --help")
    if unknown:
        raise unknown_name("flag", unknown[0].partition("=")[0], known[name] or ["--help"])
    if _COMMANDS[name][1] == _RUN and "run" not in flags:
        raise InputError(f"{name} needs a run folder: --run runs/x")
    return name.replace("-", "_"), flags


def _without_truth_words(arguments: list[str], flags: list[str]) -> list[str]:
    """`--first-order true` as `--first-order`, and `--first-order=no` as `--no-first-order`."""
    words: list[str] = []
    for word in arguments:
        switch, equals, value = word.partition("=")
        if not equals:
            switch, value = words[-1] if words else "", word
        if f"--no-{switch[2:]}" in flags and value.lower() in _TRUTH:
            word = switch if _TRUTH[value.lower()] else f"--no-{switch[2:]}"
            words = words if equals else words[:-1]
        words.append(word)
    return words


def _in_order(model: type[Settings]) -> list[str]:
    """A family's own settings are the least used, so they go last."""
    return sorted(model.model_fields, key=lambda key: key in FamilySettings.model_fields)


def _add_flag(command: argparse.ArgumentParser, model: type[Settings], key: str) -> argparse.Action:
    field = model.model_fields[key]
    names = [key, *(alias for alias, name in ALIASES.items() if name == key)]
    types = _types_in(field.annotation)
    options: dict[str, Any] = {"help": field.description}
    if bool in types:
        options["action"] = argparse.BooleanOptionalAction
    else:
        valid = choices(field.annotation)
        options["metavar"] = f"{{{','.join(valid)}}}" if valid else key.rpartition("_")[2].upper()
        options["nargs"] = "*" if tuple in types else None
        if not field.is_required() and field.default not in (None, ()):
            default = " ".join(map(str, field.default)) if tuple in types else field.default
            options["help"] += f" Default: {default}."
    return command.add_argument(*map(flag, names), **options)


def _types_in(annotation: object) -> list[object]:
    nested = [found for part in get_args(annotation) for found in _types_in(part)]
    return [get_origin(annotation) or annotation, *nested]
