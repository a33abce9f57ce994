"""`make docs`: write docs/api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import maml_analysis as ma
from maml_analysis import testing
from maml_analysis.config.analyses import AnalysisSettings
from maml_analysis.config.base import describe

REFERENCE = Path(__file__).parent.parent / "docs" / "api.md"
HEADER = """# API reference

Look up a function, a class or a setting here. [From Python](python.md) shows them in use, and
`help(ma.train)` gives the same text. `make docs` writes this page from the docstrings.

Each setting is a keyword in Python, a key in a settings file, and a flag with dashes: `inner_lr` is
`--inner-lr`. One that is left out takes the preset's or the run's value, or else its default.
"""
SHARED = {name: describe(field) for name, field in AnalysisSettings.model_fields.items()}


def _signature(name: str, function: Any) -> str:
    """Without types, and with a function's many settings as `**settings`."""
    signature, has_settings = (
        inspect.signature(function),
        "\n\nSettings." in (function.__doc__ or ""),
    )
    kept = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self" and not (has_settings and each.kind is each.KEYWORD_ONLY)
    ]
    kept += [inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)] if has_settings else []
    return f"{name}{inspect.Signature(kept)}"


def _table(settings: dict[str, str]) -> str:
    cells = {name: re.sub(r"([|*])", r"\\\1", text) for name, text in settings.items()}
    rows = (f"| `{name}` | {text} |" for name, text in cells.items())
    return "\n".join(["| setting | meaning |", "| --- | --- |", *rows])


def _paragraphs(thing: Any) -> Iterator[str]:
    about, _, settings = (inspect.getdoc(thing) or "").partition("\n\nSettings.")
    for paragraph in filter(None, about.split("\n\n")):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield re.sub(r"^(\w+): ", r"- `\1`: ", paragraph, flags=re.MULTILINE)
    if settings:
        listed = dict(line.split(": ", 1) for line in settings.partition("\n\n")[2].splitlines())
        own = {name: text for name, text in listed.items() if SHARED.get(name) != text}
        if len(listed) - len(own) > len(SHARED) / 2:
            yield "It takes [the settings of every analysis](#settings-of-every-analysis), and:"
            listed = own
        yield _table(listed)


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"## {name}"
    if not inspect.isclass(thing):
        yield f"`{_signature(name, thing)}`"
    yield from _paragraphs(thing)
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        function = member.fget if isinstance(member, property) else member
        is_ours = inspect.isfunction(function) and function.__module__.startswith("maml_analysis")
        if is_ours and not key.startswith("_") and function.__doc__:
            called = (
                f"{name}.{key}" if function is not member else _signature(f"{name}.{key}", member)
            )
            yield f"**`{called}`**"
            yield from _paragraphs(function)


def reference() -> str:
    things = {name: getattr(ma, name) for name in sorted(ma.__all__, key=str.lower)}
    things |= {f"testing.{name}": getattr(testing, name) for name in testing.__all__}
    contents = " · ".join(f"[{name}](#{name.lower().replace('.', '')})" for name in things)
    entries = (part for name, thing in things.items() for part in _entry(name, thing))
    parts = [HEADER.strip(), contents, *entries, "## Settings of every analysis", _table(SHARED)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference())
