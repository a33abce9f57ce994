"""Finding a module's layers by running it, and refusing one that cannot be a policy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from maml_analysis.errors import InputError
from maml_analysis.learning.parameters import RATES

_SAMPLES = 7


class Trace(NamedTuple):
    layers: tuple[str, ...]
    """The direct children that have parameters, in the order in which they finish."""
    units: int
    last_module: str
    """The name of the last module to run that has parameters of its own."""
    uses_batch_statistics: bool


@contextmanager
def recording(module: nn.Module, layers: tuple[str, ...] | None = None) -> Iterator[list[Any]]:
    """Gives a list that fills with (child's name, output) as any module inside a child returns.

    So a child's last entry is its output, even for an `nn.ModuleList`, which is never called.
    """
    calls: list[tuple[str, Tensor]] = []

    def record(name: str, _: nn.Module, arguments: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) else output
        if isinstance(output, Tensor):
            calls.append((name, output.clone()))  # The next operation may work in place.

    with ExitStack() as undo:
        for name, child in module.named_children():
            if layers is None or name in layers:
                for part in _own_parts(child, module):
                    undo.enter_context(part.register_forward_hook(partial(record, name)))
        yield calls


def _own_parts(child: nn.Module, module: nn.Module) -> list[nn.Module]:
    """Without those, such as one ReLU for all layers, that other children call too."""
    others = (each for each in module.children() if each is not child)
    shared = {id(part) for each in others for part in each.modules()}
    return [part for part in child.modules() if part is child or id(part) not in shared]


def traced(
    module: nn.Module, shape: tuple[int, ...], outputs: int, is_labelled: bool = False
) -> Trace:
    """An `InputError` gives the reason why the module cannot work."""
    _check_structure(module, is_labelled)
    first, other = torch.rand(2, _SAMPLES, *shape, generator=torch.Generator().manual_seed(0))
    other[0] = first[0]
    results = []
    for inputs in (first, other, first):
        with torch.no_grad(), recording(module) as calls:
            results.append((module(inputs.clone()), calls))
    (output, calls), (beside_others, other_calls), (again, _) = results
    if not isinstance(output, Tensor) or output.shape != (_SAMPLES, outputs):
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        wanted = f"{[_SAMPLES, *shape]} to {[_SAMPLES, outputs]}"
        raise InputError(f"its output has the wrong shape: it must map {wanted}, and gave {found}")
    if not output.isfinite().all():
        raise InputError("its output is not finite")
    if not torch.equal(output, again):
        raise InputError("it is random or keeps state: one input gave two outputs")
    mixes = not torch.allclose(output[0], beside_others[0], atol=1e-5)
    if mixes and not is_labelled:
        raise InputError("it uses batch statistics: one sample's output depends on the others")
    used = _used_parameters(module, first)
    trained = {name.partition(".")[0] for name in used}
    layers = tuple(dict.fromkeys(name for name, _ in reversed(calls) if name in trained))[::-1]
    if not layers:
        raise InputError("it has no layer: its direct children that have parameters are its layers")
    for name in layers:
        own, beside = dict(calls)[name], dict(other_calls)[name]
        if len(own) % _SAMPLES or not (mixes or torch.allclose(own[0], beside[0], atol=1e-5)):
            raise InputError(f"its layer {name} must give samples along the first axis")
    return Trace(
        layers,
        sum(each.numel() for _, each in calls) // _SAMPLES,
        _last_module(module, first, used),
        mixes,
    )


@torch.enable_grad()
def _used_parameters(module: nn.Module, inputs: Tensor) -> set[str]:
    """Those that the output depends on, frozen or not. A value head beside it is no layer."""
    copies = {name: value.detach().requires_grad_() for name, value in module.named_parameters()}
    output = functional_call(module, copies, (inputs.clone(),))
    if not output.requires_grad:
        return set()
    gradients = torch.autograd.grad(output.sum(), [*copies.values()], allow_unused=True)
    frozen = {name for name, value in module.named_parameters() if not value.requires_grad}
    # A frozen body may run under `no_grad`.
    return frozen | {
        name for name, gradient in zip(copies, gradients, strict=True) if gradient is not None
    }


def _last_module(module: nn.Module, inputs: Tensor, used: set[str]) -> str:
    order: list[str] = []
    with ExitStack() as undo, torch.no_grad():
        for name, part in module.named_modules():
            if name and used & dict(part.named_parameters(name, recurse=False)).keys():
                undo.enter_context(part.register_forward_hook(lambda *_, n=name: order.append(n)))
        module(inputs.clone())
    return order[-1] if order else ""


def _check_structure(module: nn.Module, is_labelled: bool) -> None:
    for name, part in module.named_modules():
        if isinstance(part, nn.RNNBase | nn.RNNCellBase):
            raise InputError(f"{name} is recurrent, and a policy must be feed-forward")
        if (isinstance(part, nn.modules.batchnorm._BatchNorm) and not is_labelled) or getattr(
            part, "track_running_stats", False
        ):
            cause = "uses batch statistics, which would differ between acting and learning"
            raise InputError(f"{name} {cause}. Use LayerNorm or GroupNorm")
    names = [name.split(".") for name, _ in module.named_parameters()]
    if taken := {RATES, "context"} & {name[0] for name in names}:
        raise InputError(f"the name {min(taken)} is taken: rename that part")
    if any(name[-1] == "log_std" and len(name) <= 2 for name in names):
        raise InputError("it must give the action mean alone: the policy adds its own log_std")
