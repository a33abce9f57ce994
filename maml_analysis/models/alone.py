"""Fine-tuning one layer of a model, with all the others held as they were."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from maml_analysis.errors import InputError
from maml_analysis.models.borrowing import are_equal, duplicate
from maml_analysis.models.mixing import Mixer
from maml_analysis.models.naming import joined, layers_of, tensors_of


def tuned_alone(
    mixer: Mixer, names: Collection[str], fine_tune: Callable[[nn.Module], Any]
) -> nn.Module | None:
    """None if `fine_tune` does not reach them, and the model's own fine-tuning did not either."""
    model = duplicate(mixer.mixed(()))
    tensors = tensors_of(model)
    own = set(map(id, model.parameters()))
    parameters = {name: x for name, x in tensors.items() if id(x) in own}
    its = {name: x for name, x in parameters.items() if name in names and x.is_floating_point()}
    # Beside an adapter, frozen weights stay so.
    free = {id(x) for name, x in its.items() if x.requires_grad or name in mixer.changed}
    if not (free := free or set(map(id, its.values()))):
        return None
    has_learned = bool(mixer.changed.intersection(its))
    for x in parameters.values():
        x.requires_grad_(id(x) in free).grad = None
    for name, norm in layers_of(model).items():
        statistics = joined(name, "running_mean")
        if isinstance(norm, _NormBase) and statistics in tensors and statistics not in names:
            norm.register_forward_pre_hook(_evaluating)
    try:
        with torch.enable_grad():
            result = fine_tune(model)
    except RuntimeError as error:
        if has_learned or "does not require grad" not in str(error):
            raise
        return None
    tuned = result if isinstance(result, nn.Module) else model
    ours, theirs = (tensors_of(each.train()) for each in (mixer.mixed(()), tuned))
    for name, x in parameters.items():
        if id(x) not in free and not (name in theirs and _are_close(ours[name], theirs[name])):
            raise InputError(
                f"fine_tune changed {name}: it must train only what requires a gradient"
            )
    if not all(are_equal(ours[name], theirs[name]) for name in its):
        return tuned
    if has_learned:
        raise InputError(
            f"fine_tune left {min(its)} as it was: it must train the model that it gets"
        )
    return None


def _evaluating(norm: nn.Module, given: Any) -> None:
    """Another layer's running statistics must not learn either."""
    norm.training = False


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Merging weights and parting them again leaves a rounding error."""
    return first.shape == second.shape and first.allclose(second.to(first), 1e-6, 1e-7)
