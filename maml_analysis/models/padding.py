"""Finding the axes of each layer's output that a padding mask belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from maml_analysis.errors import InputError
from maml_analysis.models.arguments import Arguments, tensors_in
from maml_analysis.models.masks import SAY_WHICH, Mask
from maml_analysis.models.recording import Runner, agree
from maml_analysis.models.samples import Samples


class Padding(NamedTuple):
    """What is known of one mask."""

    is_reversed: bool
    axes: dict[str, list[int]]
    """For each layer, those of [sample, ...] that run along it."""


def find_padding(
    run: Runner,
    samples: Samples,
    arguments: Arguments,
    mask: Mask,
    positions: Mapping[str, Sequence[int]],
) -> Padding:
    """`positions` has the axes of each layer that could run along the mask.

    One does if it is as long, and shrinks with the inputs. A layer with none must have nothing to
    do with the mask: neither the inputs' length nor the content of their padding may change it.
    """
    trial, length = _Trial(run, samples, arguments, mask), mask.flags.shape[1]
    usual, shorter = trial.outputs(), trial.cropped_shapes(length - 1)
    axes = {}
    for name, own in positions.items():
        axes[name] = [k for k in own if usual[name].shape[k] == length]
        if name in shorter:
            axes[name] = [k for k in axes[name] if shorter[name][k] != length]
        elif axes[name][1:]:
            raise InputError(f"several axes of the layer {name!r} are as long as {mask.name}")
    if not (mask.is_known or any(axes.values())):
        return Padding(False, axes)  # It masks something else, such as features.
    is_reversed = not mask.is_known and trial.is_reversed(usual)
    if rest := [name for name, own in positions.items() if own and not axes[name]]:
        most_padded, halved = [trial.order[-is_reversed]] * 3, trial.cropped_shapes(length // 2)
        ours, theirs = (trial.outputs(most_padded, k) for k in (None, mask.flags == is_reversed))
        for name in rest:
            shapes = {tuple(each[name].shape[1:]) for each in (usual, ours)}
            shapes |= {each[name][1:] for each in (shorter, halved) if name in each}
            if len(shapes) > 1 or not (trial.fits and agree(ours[name], theirs[name])):
                cause = f"the layer {name!r} has padding, and other positions than {mask.name}"
                advice = "Give batches without padding, or name layers= that one mask= describes"
                raise InputError(f"{cause}. {advice}")
    return Padding(is_reversed, axes)


class _Trial:
    """Runs a few samples, with the inputs that a mask belongs to changed."""

    def __init__(self, run: Runner, samples: Samples, arguments: Arguments, mask: Mask) -> None:
        self._run, self._samples, self._arguments, self._mask = run, samples, arguments, mask
        self._names = arguments.names(run.parameters)
        self.order: list[int] = mask.flags.sum(1).argsort().tolist()
        self._chosen = sorted(self.order[k] for k in (0, len(self.order) // 2, -1))
        self.fits = any(along and "mask" not in k for k, _, _, along in self._inputs(arguments))
        """Whether any input is as long as the mask."""

    def _inputs(self, arguments: Arguments) -> Iterator[tuple[str, Tensor, int | None, list[int]]]:
        """Each with its axis of samples, and those that run along the mask."""
        axes, length = self._samples.inputs or [0] * len(self._names), self._mask.flags.shape[1]
        for name, x, axis in zip(self._names, tensors_in(arguments), axes, strict=True):
            along = [k for k, size in enumerate(x.shape) if k != axis and size == length]
            is_its = name in self._mask.inputs or (axis is None and self._is_beside(name))
            yield name, x, axis, along[: is_its * (2 if "mask" in name else 1)]

    def _is_beside(self, name: str) -> bool:
        """For what all samples share, such as a causal `tgt_mask`."""
        start = name.partition("_")[0]
        owners = [k for k in self._names if k != name and k.startswith(start)]
        return not owners or any(k in self._mask.inputs for k in owners)

    def outputs(
        self, chosen: Sequence[int] = (), changed: Tensor | None = None
    ) -> dict[str, Tensor]:
        """[sample, ...]. The `changed` positions get the content of one that is not."""
        tensors, axes = [], self._samples.layers
        for name, x, axis, along in self._inputs(self._arguments):
            if changed is not None and along and axis is not None and "mask" not in name:
                x, flags = x.movedim((axis, along[0]), (0, 1)).clone(), changed.to(x.device)
                sample, position = flags.nonzero(as_tuple=True)
                x[sample, position] = x[sample, flags.byte().argmin(1)[sample]]
                x = x.movedim((0, 1), (axis, along[0]))
            tensors.append(x)
        few = self._samples.some(self._arguments.replaced(tensors), chosen or self._chosen)
        return {k: own.moved_first(x) for k, x in self._run(few).items() if (own := axes.get(k))}

    def cropped_shapes(self, length: int) -> dict[str, tuple[int, ...]]:
        """Of [sample, ...] on shorter inputs; or none, if the model takes no others."""
        few, tensors, shapes = self._samples.some(self._arguments, self._chosen), [], {}
        count = len(self._chosen if self._samples.inputs else self.order)
        for _, x, _, along in self._inputs(few):
            for k in along:
                x = x.narrow(k, 0, length)
            tensors.append(x.contiguous())

        def take(name: str, x: Any) -> None:
            if (own := self._samples.layers.get(name)) and isinstance(x, Tensor):
                size, *others = x.movedim(own.axis, 0).shape
                shapes[name] = (count, *[size // count] * (own.positions > 1), *others)

        try:
            self._run(few.replaced(tensors), take=take)
        except Exception:
            return {}
        return shapes if self.fits else {}

    def is_reversed(self, usual: Mapping[str, Tensor]) -> bool:
        """Padding is the side whose content the model's output does not depend on."""

        def is_ignored(side: Tensor) -> bool:
            ours, theirs = usual[""], self.outputs(changed=side)[""]
            rest = ~side[self._chosen] if self._samples.inputs else ~side
            if ours.ndim > 2 and ours.shape[:2] == rest.shape:
                ours, theirs = ours.cpu()[rest], theirs.cpu()[rest]
            return agree(ours, theirs)

        flags = self._mask.flags
        if "" not in usual or (found := is_ignored(flags)) == is_ignored(~flags):
            raise InputError(f"{self._mask.name} may mark the padding or the rest. {SAY_WHICH}")
        return found
