"""Reading a YAML or JSON file of settings, within stated limits."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.reader import ReaderError

from maml_analysis.config.base import with_underscores
from maml_analysis.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000
_TEXT_KEYS = ("name", "label", "tag", "methods", "layers", "adapt_layers", "classes", "out")


class _AsTyped(SafeConstructor):
    """Keeps what YAML's own types would lose: the label `0.10`, and the 0 of `[1,024]`."""

    def flatten_mapping(self, node: Any) -> None:
        if node.flow_style:
            _check_commas(node.value)
        super().flatten_mapping(node)
        for key, value in node.value:
            if isinstance(value, nodes.SequenceNode) and value.flow_style:
                _check_decimal_commas(value.value)
            is_text = str(key.value).replace("-", "_") in _TEXT_KEYS
            for item in value.value if isinstance(value, nodes.SequenceNode) else [value]:
                if not isinstance(item, nodes.ScalarNode) or str(item.tag).endswith(":null"):
                    continue
                if is_text or (item is not value and re.fullmatch(r"0\d+", item.value)):
                    item.tag = "tag:yaml.org,2002:str"

    def construct_scalar(self, node: Any) -> Any:
        # JSON escapes an emoji as two halves, which a YAML parser does not join.
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


def _check_commas(entries: list[Any]) -> None:
    """Between braces, YAML takes what follows a stray comma for a key without a value."""
    for (name, before), (key, value) in zip(entries[:1] + entries, entries, strict=False):
        line, text = f"line {key.start_mark.line + 1}", str(key.value)
        has_colon = value.end_mark.index > key.end_mark.index or value.value
        if not has_colon and ":" in text:
            raise InputError(f"{line}: {text} needs a space after its colon")
        if not has_colon and isinstance(before, nodes.ScalarNode) and before.value:
            cure = "Write a number without one" if text.isdecimal() else "Put the value in quotes"
            cause = f"a comma ends {name.value}: {before.value}, and leaves {text!r} over"
            raise InputError(f"{line}: {cause}. {cure}")


def _check_decimal_commas(items: list[Any]) -> None:
    """In `[0,1, 0,3]`, the spaces show that some commas were not meant to separate."""
    if all(str(item.value).lstrip("-").isdecimal() for item in items) and len(items) > 3:
        gaps = [after.start_mark.index - item.end_mark.index for item, after in pairwise(items)]
        if set(gaps[::2]) == {1} and min(gaps[1::2]) > 1:
            line = items[0].start_mark.line + 1
            raise InputError(f"line {line}: these could be decimal commas. Write 0.5, 1.5")


def read_settings(path: Path) -> dict[str, Any]:
    """The file's top-level mapping, with underscores in its keys."""
    content = b""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES // 1024} KB")
        _check_extent(content)
        parser = YAML(typ="safe", pure=True)
        parser.Constructor = _AsTyped
        values = parser.load(content)
        if not isinstance(values, dict | None):
            raise InputError("expected lines of the form 'name: value', with that space")
        return with_underscores(values or {})
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path}: {_cause(error, content)}") from None


def _cause(error: Exception, content: bytes) -> str:
    if isinstance(error, ReaderError):
        line = content[: error.position].count(b"\n") + 1
        return f"line {line} is not UTF-8 text. Save the file as UTF-8"
    mark = getattr(error, "problem_mark", None)
    if mark and "'\\t'" in str(getattr(error, "problem", "")):
        return f"line {mark.line + 1} has a tab, which YAML does not allow there. Use spaces"
    if mark and "\u00a0".encode() in content:
        line = content.partition("\u00a0".encode())[0].count(b"\n") + 1
        return f"line {line} has a no-break space, as web pages do. Use an ordinary one"
    if mark and (tight := re.search(rb"(?m)^[ -]*([\w-]+:[^\s/]\S*)", content)):
        return f"{tight[1].decode(errors='replace')} needs a space after its colon"
    cause = str(error).partition("To suppress this check")[0].strip()
    return cause.replace(' in "<byte string>",', " at")


def _check_extent(content: bytes) -> None:
    """Measure nesting and alias expansion on the event stream, before anything is built."""
    total = 0
    anchored: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise InputError(f"the alias *{event.anchor} contains itself")
            total += anchored.get(event.anchor, 1)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored[anchor] = total - start
        else:
            if isinstance(event, events.CollectionStartEvent):
                open_collections.append((event.anchor, total))
            total += 1
        if len(open_collections) > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if total > MAX_VALUES:
            raise InputError(
                f"more than the limit of {MAX_VALUES} values once aliases are expanded"
            )
