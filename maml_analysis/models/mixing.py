"""Models that hold some tensors of a model before fine-tuning, and some of it afterwards."""

from collections.abc import Collection, Mapping
from numbers import Number

from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.models.borrowing import Snapshot, are_equal, duplicate
from maml_analysis.models.naming import layers_of, tensors_of


class Mixer:
    """The two models must be borrowed. It leaves them in evaluation mode."""

    def __init__(self, before: nn.Module, after: nn.Module) -> None:
        # Weights are mixed in training mode, since `eval` may merge some into others.
        ends = before.train(), after.train()
        held = [{k: x.detach().clone() for k, x in tensors_of(end).items()} for end in ends]
        # If only one is pruned or has its weights normalised, the other shows them as they act.
        plain = min(ends, key=lambda end: len(tensors_of(end)))
        self.model = duplicate(plain)
        shapes = {name: tensor.shape for name, tensor in tensors_of(self.model).items()}
        self._old, self._new = (_fitted(shapes, *end) for end in zip(held, ends, strict=True))
        self.changed = {
            k for k in shapes if not are_equal(self._old[k], self._new[k].to(self._old[k]))
        }
        self._new = {name: self._new[name] for name in self.changed}
        self._start = Snapshot(self.model, with_parameters=False)

    def mixed(self, from_after: Collection[str]) -> nn.Module:
        """In training mode. It is the same object each time."""
        self._start.restore()
        for parameter in (each for each in self.model.parameters() if each.is_leaf):
            parameter.grad = None
        for name, tensor in tensors_of(self.model).items():
            source = (self._new if name in from_after and name in self._new else self._old)[name]
            if not are_equal(tensor.data, source := source.to(tensor)):
                tensor.data = source.clone()
        return self.model


def _fitted(
    shapes: Mapping[str, object], held: dict[str, Tensor], model: nn.Module
) -> dict[str, Tensor]:
    """`model`'s tensors of these names, of which some may have to be worked out from others."""
    layers, computed = layers_of(model.eval()), []
    for name in shapes.keys() - held.keys():
        owner, _, key = name.rpartition(".")
        for hook in layers[owner]._forward_pre_hooks.values() if owner in layers else ():
            if type(hook).__module__.startswith("torch.nn.utils"):
                hook(layers[owner], ())
        if isinstance(value := getattr(layers.get(owner), key, None), Tensor):
            held[name] = value.detach().clone()
            computed += [f"{name}_", f"{owner}.parametrizations.{key}.".lstrip(".")]
    parameters = {k for k, x in tensors_of(model).items() if isinstance(x, nn.Parameter)}
    odd = [k for k in held if k not in shapes and not k.startswith(tuple(computed))]
    odd += [k for k in shapes if k not in held or (k in parameters and held[k].shape != shapes[k])]
    if odd:
        advice = ". Merge the adapters first" if any("lora" in name for name in odd) else ""
        raise InputError(
            f"the two models must have one architecture, and differ in {odd[0]}{advice}"
        )
    return held


def other_difference(before: nn.Module, after: nn.Module) -> str:
    """In words, how they may differ besides in the values of their parameters and buffers."""
    ours, theirs = tensors_of(before), tensors_of(after)
    for name in (
        name for name in ours if name in theirs and ours[name].dtype != theirs[name].dtype
    ):
        kinds = f"{ours[name].dtype} in one and {theirs[name].dtype} in the other"
        return f"{name} is {kinds}. Give both one precision, as with .float()"
    others = layers_of(after)
    for name, layer in layers_of(before).items():
        for key in vars(layer) | vars(others.get(name, layer)):
            value, other = (getattr(each, key, None) for each in (layer, others.get(name, layer)))
            if isinstance(value, Tensor) and isinstance(other, Tensor):
                differs = not (value.grad_fn or are_equal(value, other))
            else:
                differs = isinstance(value, Number) and value != other
            if differs:
                return f"the attribute {f'{name}.{key}'.lstrip('.')} has changed. Make it a buffer"
    return "they differ in more than parameters and buffers, or a copy still uses the original"
