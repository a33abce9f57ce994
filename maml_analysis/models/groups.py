"""Dividing a model's tensors among the layers that an attribution names."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from torch import nn

from maml_analysis.errors import InputError, unknown_name
from maml_analysis.models.naming import (
    blocks_of,
    children_of,
    is_large,
    is_within,
    joined,
    listed,
    own_name,
    tensors_of,
)

_REST = "(the rest)"
Groups = dict[str, list[str]]


def groups_of(model: nn.Module, changed: Collection[str], layers: Any) -> Groups:
    """The names of each one's tensors. Layers that share a changed tensor are named together."""
    names, groups = list(tensors_of(model)), Groups()
    if layers is None:
        usual = blocks_of(model) if is_large(model) else _children(model)
        groups = {layer: [name for name in names if is_within(name, layer)] for layer in usual}
    else:
        parts = layers if isinstance(layers, Mapping) else {name: name for name in listed(layers)}
        groups = {group: _members(model, names, own) for group, own in parts.items()}
    counts = Counter(name for members in groups.values() for name in members)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{twice[0]} is in two of the layers. Name layers that do not overlap")
    groups = _with_ties(model, {group: own for group, own in groups.items() if own}, changed)
    counts.update(name for members in groups.values() for name in members)
    rest = [name for name in names if name in changed and name not in counts]
    return groups | ({_REST: rest} if rest else {})


def _members(model: nn.Module, names: list[str], layers: Any) -> list[str]:
    members = dict[str, None]()
    for layer in listed(layers):
        prefix = own_name(model, layer)
        if not (own := [name for name in names if is_within(name, prefix)]):
            raise unknown_name("layer with parameters", layer, dict.fromkeys(map(_owner, names)))
        members |= dict.fromkeys(own)
    return list(members)


def _owner(name: str) -> str:
    return name.rpartition(".")[0] or name


def _with_ties(model: nn.Module, groups: Groups, changed: Collection[str]) -> Groups:
    sharing: dict[int, list[str]] = {}
    for name, tensor in tensors_of(model).items():
        if name in changed:
            sharing.setdefault(id(tensor), []).append(name)
    for names in (names for names in sharing.values() if names[1:]):
        if not (tied := [group for group, own in groups.items() if set(own).intersection(names)]):
            continue
        members = [name for group in tied for name in groups[group]]
        outside = [name for name in names if name not in members]
        owners = (k for k in map(_owner, outside) if not any(k in g.split(" + ") for g in tied))
        together = " + ".join([*tied, *dict.fromkeys(owners)])
        groups = {
            together if group in tied else group: members + outside if group in tied else own
            for group, own in groups.items()
        }
    return groups


def _children(model: nn.Module, prefix: str = "") -> Iterator[str]:
    """A list of blocks counts as its blocks, and an only child as its children."""
    children = {name: child for name, child in children_of(model) if tensors_of(child)}
    own = [
        name
        for name, x in tensors_of(model).items()
        if "." not in name and isinstance(x, nn.Parameter)
    ]
    yield from (joined(prefix, name) for name in own)
    for name, child in children.items():
        is_open = isinstance(child, nn.ModuleList | nn.ModuleDict) or len(children) + len(own) == 1
        if is_open and any(
            tensors_of(each) for key, each in children_of(child) if key != "parametrizations"
        ):
            yield from _children(child, joined(prefix, name))
        else:
            yield joined(prefix, name)
