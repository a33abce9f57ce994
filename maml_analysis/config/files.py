"""Reading a YAML or JSON file of settings, within stated limits."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from maml_analysis.config.base import with_underscores
from maml_analysis.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000


def read_settings(path: Path) -> dict[str, Any]:
    """The file's top-level mapping, with underscores in its keys."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES // 1024} KB")
        _check_extent(content)
        values = YAML(typ="safe", pure=True).load(content)
        if not isinstance(values, dict):
            raise InputError("expected lines of the form 'name: value'")
        return with_underscores(values)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (YAMLError, ValueError, TypeError) as error:
        cause = str(error).partition("To suppress this check")[0].strip()
        raise InputError(f"{path}: {cause}".replace(' in "<byte string>",', " at")) from None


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
