"""Running a borrowed model, and recording what its layers give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import Arguments, parameters_of, tensors_in
from maml_analysis.models.borrowing import Snapshot
from maml_analysis.models.naming import layers_of
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import seeded_globals


class Packed(NamedTuple):
    """A recurrent layer's output on packed sequences."""

    padded: Tensor
    """[sample, position, unit]"""
    lengths: Tensor


Take = Callable[[str, Tensor | Packed], Any]


def copied(name: str, output: Tensor | Packed) -> Tensor:
    """The next layer may work in place. Of packed sequences, the last step stands for each."""
    if isinstance(output, Packed):
        return output.padded[torch.arange(len(output.lengths)), output.lengths - 1]
    return output.detach().clone()


class Runner:
    """Each call meets the model in the same state. `weights` are tensors to put in for its own."""

    def __init__(self, model: nn.Module, weights: Sequence[tuple[Tensor, Tensor]] = ()) -> None:
        if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
            raise InputError("TorchScript hides its layers' outputs: give the original module")
        self.model, self.layers, self._weights = model, layers_of(model), weights
        self.parameters = parameters_of(model)
        self._weight = next((p for p in model.parameters() if p.is_floating_point()), None)
        self._start = Snapshot(model, with_parameters=False)
        self._is_known = self._keeps_state = False
        self.observes_batches = False
        """Whether a batch changes its buffers, as it does those of a quantiser."""

    def __call__(
        self,
        arguments: Arguments,
        names: Iterable[str] | None = None,
        take: Take = copied,
        seed: int | None = 0,
    ) -> dict[str, Any]:
        """What is taken of each layer's first tensor, in the order in which they finish.

        A layer that runs again is listed again, as `name#2`. Any noise is drawn under `seed`.
        """
        outputs, calls = dict[str, Any](), dict.fromkeys(self.layers if names is None else names, 0)

        def record(name: str, module: nn.Module, given: Any, output: Any) -> None:
            if (first := _first_of(output)) is not None:
                calls[name] += 1
                key = f"{name}#{calls[name]}" if calls[name] > 1 else name
                outputs[key] = take(key, first)

        positional, named = arguments.mapped(self._moved)
        with ExitStack() as undo:
            undo.enter_context(self._as_it_began())
            for name in calls:
                undo.enter_context(self.layers[name].register_forward_hook(partial(record, name)))
            if seed is not None:
                undo.enter_context(seeded_everywhere(seed))
            self.model(*positional, **named)
        return outputs

    @contextmanager
    def _as_it_began(self) -> Iterator[None]:
        own = [tensor.data for tensor, _ in self._weights]
        for tensor, other in self._weights:
            tensor.data = other
        try:
            yield
        finally:
            for (tensor, _), data in zip(self._weights, own, strict=True):
                tensor.data = data
            if not self._is_known:
                self.observes_batches |= self._start.has_other_values()
                self._keeps_state |= self.observes_batches or self._start.has_other_attributes()
            if self._keeps_state:
                self._start.restore()
        self._is_known = True

    def _moved(self, tensor: Tensor) -> Tensor:
        """To the model's device and precision. It is a copy, in case the model works in place."""
        if self._weight is None:
            return tensor.clone()
        dtype = self._weight.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self._weight.device, dtype, copy=True)


@contextmanager
def seeded_everywhere(seed: int) -> Iterator[None]:
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(cards, device_type="cuda"), seeded_globals(generator(seed, "noise")):
        for card in cards:
            torch.cuda.default_generators[card].manual_seed(seed)
        yield


def _first_of(output: Any) -> Tensor | Packed | None:
    """A loss before it is passed over."""
    packed = output[0] if type(output) is tuple and output else output
    if isinstance(packed, PackedSequence):
        return Packed(*pad_packed_sequence(packed, batch_first=True))
    return max(tensors_in(output), key=lambda tensor: tensor.ndim > 0, default=None)


def module_of(layer: str) -> str:
    """`relu` for `relu#2`."""
    return layer.partition("#")[0]


def agree(first: Tensor, second: Tensor) -> bool:
    """Up to the rounding that another batch size brings, which a GPU's convolutions make coarse."""
    is_half = first.is_floating_point() and torch.finfo(first.dtype).bits <= 16
    share = 5e-2 if is_half else 5e-3 if first.is_cuda else 1e-4
    ours, theirs = (each.cpu().double().nan_to_num(0, 0, 0) for each in (first, second))
    return ours.shape == theirs.shape and bool((ours - theirs).norm() <= share * ours.norm())
