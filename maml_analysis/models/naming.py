"""A model's layers and tensors by name, whatever it is wrapped in, and a large model's blocks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from torch import Tensor, nn

from maml_analysis.errors import InputError

_MOST_LEAVES = 40
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_IDLE = (nn.Identity, nn.modules.dropout._DropoutNd)


def checked(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
    return model


def listed(layers: Any) -> list[str]:
    names = (
        list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    )
    if wrong := [each for each in names if not isinstance(each, str)]:
        raise InputError(
            f"a layer is given by its name in named_modules(), not as {wrong[0]!r:.40}"
        )
    return names


def inside(module: nn.Module) -> nn.Module | None:
    """What a wrapper wraps: learn2learn's, PEFT's, a compiled or parallel one, or a bare holder."""
    children, package = dict(module.named_children()), type(module).__module__.partition(".")[0]
    if package == "peft" and hasattr(type(module), "get_base_model"):
        return cast(nn.Module, cast(Any, module).get_base_model())
    is_bare = len(children) == 1 and not (module._parameters or module._buffers)
    is_known = is_bare or package == "learn2learn" or isinstance(module, _PARALLEL)
    return children.get("_orig_mod", children.get("module") if is_known else None)


def to_run(model: nn.Module) -> nn.Module:
    """A parallel wrapper would run copies of its layers, on other threads."""
    return cast(nn.Module, model.module) if isinstance(checked(model), _PARALLEL) else model


def core_of(module: nn.Module) -> nn.Module:
    return module if (inner := inside(module)) is None else core_of(inner)


def children_of(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """A wrapper adds nothing to a name. One that is registered twice is listed twice."""
    inner = inside(module)
    for name, child in module._modules.items():
        if child is not None and (inner is None or inner not in child.modules()):
            yield name, child
    yield from children_of(inner) if inner is not None else ()


def every_module(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    yield name, module
    for own, child in children_of(module):
        yield from every_module(child, joined(name, own))


def layers_of(model: nn.Module) -> dict[str, nn.Module]:
    """Each once, under its first name. What computes a weight is no layer."""
    every = [pair for pair in every_module(model) if "parametrizations" not in pair[0].split(".")]
    first = {id(module): name for name, module in reversed(every)}
    return {name: module for name, module in every if first[id(module)] == name}


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers. One that layers share is listed under each."""
    return {
        joined(name, key): tensor
        for name, module in every_module(model)
        for owner in {id(each): each for each in (module, core_of(module))}.values()
        for key, tensor in (owner._parameters | owner._buffers).items()
        if tensor is not None
    }


def own_name(model: nn.Module, given: str) -> str:
    """Ours for a name from `named_modules()` or `named_parameters()`, which may spell wrappers."""
    ours = {id(core_of(module)): name for name, module in layers_of(model).items()}
    theirs = dict(model.named_modules(remove_duplicate=False))
    owner, _, key = given.rpartition(".")
    if given in theirs and id(core_of(theirs[given])) in ours:
        return ours[id(core_of(theirs[given]))]
    if owner in theirs and key in theirs[owner]._parameters and id(theirs[owner]) in ours:
        return joined(ours[id(theirs[owner])], key)
    return given if given in ours.values() else given.removeprefix("module.")


def joined(*names: str) -> str:
    return ".".join(filter(None, names))


def is_within(name: str, parent: str) -> bool:
    return not parent or f"{name}.".startswith(f"{parent}.")


def is_large(model: nn.Module) -> bool:
    leaves = sum(not module._modules for module in layers_of(model).values())
    return leaves > _MOST_LEAVES and _holds_a_stack(model)


def blocks_of(
    module: nn.Module, is_whole: Callable[[list[str]], bool] = bool, name: str = ""
) -> list[str]:
    """The members of its stacks, and whatever lies between those.

    A member that holds a stack in turn, as a stage does, is opened if its parts pass `is_whole`.
    """
    found = []
    for own, child in children_of(module):
        parts = blocks_of(child, is_whole, joined(name, own)) if _holds_a_stack(child) else []
        if parts and (not _is_a_stack(module) or is_whole(parts)):
            found += parts
        elif isinstance(child, nn.ModuleList | nn.ModuleDict):
            found += blocks_of(child, is_whole, joined(name, own))
        elif not isinstance(child, _IDLE):
            found.append(joined(name, own))
    return found


def _is_a_stack(module: nn.Module) -> bool:
    """Whether it repeats a kind of block."""
    kinds = Counter(type(core_of(child)) for _, child in children_of(module) if child._modules)
    return isinstance(module, _CONTAINERS) and max(kinds.values(), default=0) > 1


def _holds_a_stack(module: nn.Module) -> bool:
    return any(_is_a_stack(each) for _, each in every_module(module))
