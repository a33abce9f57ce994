"""Flags, generated from the settings. Values stay text: the settings validate them."""

import argparse
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, NoReturn

from pydantic.fields import FieldInfo

from maml_analysis.analyses.catalogue import ANALYSES, analysis_named
from maml_analysis.analyses.own import OwnSettings
from maml_analysis.cli.help import ANALYSIS, SELDOM_NEEDED, TRAINING
from maml_analysis.config.analyses import AnalysisSettings, RenderSettings
from maml_analysis.config.base import Settings, choices, describe, flag, types_in
from maml_analysis.config.commands import ImportSettings, StudyExecution
from maml_analysis.config.figures import FigureChoice, FigureSettings
from maml_analysis.config.training import ALIASES, Execution, TrainConfig
from maml_analysis.errors import InputError, unknown_name

_USAGE: dict[str | None, list[str]] = {"--run": ["--run RUN"], "source": ["SOURCE"]}
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "off", "0"), False)
_MORE = "more settings"
_RUN = ("--run", "The run folder.")
_NAMES = ("train", *(name.replace("_", "-") for name in ANALYSES))
_NAMES += ("analyse", "render", "study", "figures", "import", "envs")


class _Command(NamedTuple):
    about: str | None
    target: tuple[str, str] | None = None
    """The argument that names what it works on, with its help."""
    models: tuple[type[Settings], ...] = ()


_OTHERS = {
    "train": _Command(
        "Meta-train a policy. Precedence: these defaults < a family's preset < --config < flags.",
        models=(Execution, TrainConfig),
    ),
    "analyse": _Command(OwnSettings.__doc__, _RUN, (OwnSettings,)),
    "render": _Command(RenderSettings.__doc__, _RUN, (RenderSettings,)),
    "study": _Command(
        StudyExecution.__doc__,
        ("source", "A YAML or JSON file, a study's folder, or demo."),
        (StudyExecution,),
    ),
    "figures": _Command(
        FigureChoice.__doc__,
        ("source", "A run, a study, or a folder of them."),
        (FigureChoice, FigureSettings),
    ),
    "import": _Command(
        ImportSettings.__doc__, ("source", "The folder or file to read."), (ImportSettings,)
    ),
    "envs": _Command("List the task families, with their sizes and presets."),
}


def _command(name: str) -> _Command:
    if name in _OTHERS:
        return _OTHERS[name]
    settings = analysis_named(name.replace("-", "_")).settings
    return _Command(settings.__doc__, _RUN, (settings,))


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
        if arguments[0] not in _NAMES:
            raise unknown_name("command", arguments[0], _NAMES)
    description = "What changes inside a meta-learned policy when it adapts, and what it forgets."
    parser = _Parser("maml-analysis", description=description, allow_abbrev=False)
    parser.add_argument("--help-all", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=version("maml-analysis"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    known: dict[str, list[str]] = {}
    shows_all = "--help-all" in arguments
    for name in arguments[:1] if arguments and arguments[0] in _NAMES else _NAMES:
        about, target, models = _command(name)
        own_code = ["FUNCTION"] if name == "analyse" else []
        command = commands.add_parser(
            name,
            usage=" ".join(
                ["%(prog)s", *own_code, *_USAGE.get(target and target[0], []), "[options]"]
            ),
            help=about,
            description=about,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=partial(argparse.HelpFormatter, max_help_position=27),
        )
        command.add_argument("--help-all", action="help", help="show every setting and exit")
        for metavar in own_code:
            command.add_argument("function", metavar=metavar, help="As in my_file.py:weight_size.")
        actions = [command.add_argument(target[0], help=target[1])] if target else []
        for title, fields in _groups(name, models).items():
            group, is_shown = command.add_argument_group(title), title != _MORE or shows_all
            actions += [_add_flag(group, key, field, is_shown) for key, field in fields.items()]
            if not is_shown:
                group.description = f"--help-all lists {len(fields)} more."
        known[name] = [word for action in actions for word in action.option_strings]
    own = known.get(arguments[0], []) if arguments else []
    namespace, unknown = parser.parse_known_args(_without_truth_words(arguments, own))
    flags = vars(namespace)
    name = flags.pop("command")
    if unknown and not unknown[0].startswith("-"):
        raise InputError(f"{unknown[0]!r} belongs to no flag. See maml-analysis {name} --help")
    if unknown:
        raise unknown_name("flag", unknown[0].partition("=")[0], known[name] or ["--help"])
    if _command(name).target == _RUN and "run" not in flags:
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


def _groups(name: str, models: Sequence[type[Settings]]) -> dict[str, dict[str, FieldInfo]]:
    """An analysis's own settings come first. Those that few people need come last."""
    fields = {key: field for model in models for key, field in model.model_fields.items()}
    shared = set(AnalysisSettings.model_fields)
    usual: Mapping[str, Iterable[str]] = TRAINING if name == "train" else {"settings": [*fields]}
    if shared <= fields.keys():
        usual = {
            "this analysis": [key for key in fields if key not in {*shared, *SELDOM_NEEDED}],
            **ANALYSIS,
        }
    found = {
        title: {k: fields.pop(k) for k in keys if k in fields} for title, keys in usual.items()
    }
    return {title: own for title, own in (found | {_MORE: fields}).items() if own}


def _add_flag(group: Any, key: str, field: FieldInfo, is_shown: bool) -> Any:
    names = [key, *(alias for alias, name in ALIASES.items() if name == key)]
    types = types_in(field.annotation)
    options: dict[str, Any] = {"help": describe(field) if is_shown else argparse.SUPPRESS}
    if dict in types:
        options |= {"metavar": "NAME=VALUE", "nargs": "+", "action": "extend"}
    elif bool in types:
        options["action"] = argparse.BooleanOptionalAction
    else:
        valid = choices(field.annotation)
        options["metavar"] = f"{{{','.join(valid)}}}" if valid else key.rpartition("_")[2].upper()
        options["nargs"] = "*" if tuple in types else None
    return group.add_argument(*map(flag, names), **options)
