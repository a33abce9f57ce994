"""The weights of a newly initialised model, which shows how alike layers are by design alone."""

import torch
from torch import Tensor, nn

from maml_analysis.errors import InputError
from maml_analysis.models.borrowing import Snapshot
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import seeded_globals


def new_weights(model: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Each tensor with its new value: by its module's own `reset_parameters`, or else shuffled."""
    if any(hasattr(module, "_packed_params") for module in model.modules()):
        raise InputError("quantised weights cannot be initialised anew: leave out controls")
    start, parameters = Snapshot(model, with_parameters=False), list(model.parameters())
    # Stand-ins are reset, so that the model's own tensors are never written to.
    new: dict[Tensor, Tensor] = {x: x.to("cpu", copy=True) for x in model.buffers()}
    new |= {x: nn.Parameter(x.detach().to("cpu", copy=True), False) for x in parameters}
    try:
        for module in model.modules():
            for own in (module._parameters, module._buffers):
                own.update({k: new[x] for k, x in own.items() if x in new})  # type: ignore[misc]
        with seeded_globals(generator(0, "random network")):
            # From the inside out, as when it was built.
            for module in reversed(list(model.modules())):
                for method in ("reset_parameters", "_reset_parameters"):
                    getattr(module, method, lambda: None)()
            for x in (x for x in parameters if new[x].equal(x.cpu())):
                new[x] = new[x].flatten()[torch.randperm(x.numel())].view_as(x)
    finally:
        start.restore()
    return [(x, values.data.to(x.device)) for x, values in new.items()]
