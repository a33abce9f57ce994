"""Any feed-forward `nn.Module` as a function of its parameters."""

import copy
import math
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, replace_all_batch_norm_modules_, vmap

from maml_analysis.errors import EnvironmentFault, InputError
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import PLAIN, Actor, Network
from maml_analysis.learning.networks.tracing import Trace, recording, traced
from maml_analysis.learning.parameters import Params, flatten
from maml_analysis.seeding import generator
from maml_analysis.user_code.calling import reporting_faults, seeded_globals

Make = Callable[[tuple[int, ...], int], nn.Module]


class ModuleNetwork(Network):
    """`make(observation_shape, outputs)` gives a module from [N, *shape] to [N, outputs].

    It runs in evaluation mode. Its buffers and frozen parameters are constants, the same for every
    seed. All tasks go through it at once, by `torch.func.vmap`. If it `is_labelled`, its batch
    normalisation uses the statistics of one task's batch, and stores none.
    """

    def __init__(
        self,
        inputs: Inputs,
        outputs: int,
        make: Make,
        name: str,
        head_scale: float = 1.0,
        is_labelled: bool = False,
    ) -> None:
        self.inputs, self.outputs, self._make, self._name = inputs, outputs, make, name
        self._is_labelled = is_labelled
        self._head_scale, self._kept = head_scale, Params()
        # `functional_call` swaps a module's tensors while it runs, so each thread has its own.
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_local"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def _made(self, rng: np.random.Generator) -> nn.Module:
        return self._made_and_seed(rng)[0]

    def _made_and_seed(self, rng: np.random.Generator) -> tuple[nn.Module, int]:
        """With the seed that PyTorch's generator was left with."""
        with seeded_globals(rng), reporting_faults(self._name, "while being made"):
            module = self._make(self.inputs.shape, self.outputs)
            if not isinstance(module, nn.Module):
                raise InputError(f"{self._name} must return an nn.Module, not {module!r:.80}")
            module = module.float().eval()
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(torch.zeros(2, *self.inputs.shape))
            if self._is_labelled:
                module = replace_all_batch_norm_modules_(copy.deepcopy(module))
            return module, torch.initial_seed()

    @property
    def _module(self) -> nn.Module:
        if not hasattr(self._local, "module"):
            # A copy, in case `make` builds on a module that it shares, such as a pretrained body.
            self._local.module = copy.deepcopy(self._made(generator(0, "template")))
            for name, value in self._kept.items():
                self._constants_of(self._local.module)[name].detach().copy_(value)
        return cast(nn.Module, self._local.module)

    @cached_property
    def _trace(self) -> Trace:
        module = self._module
        try:
            with reporting_faults("it", f"on inputs of shape {['N', *self.inputs.shape]}"):
                trace = traced(module, self.inputs.shape, self.outputs, self._is_labelled)
            with reporting_faults(
                "it", "to be differentiated twice for two tasks (torch.func.vmap)"
            ):
                self._try_meta_gradient()
        except (InputError, EnvironmentFault) as reason:
            role = "the network" if self._is_labelled else "a policy"
            raise InputError(f"{self._name} cannot be {role}: {reason}") from None
        return trace

    @torch.enable_grad()
    def _try_meta_gradient(self) -> None:
        own = {k: v.detach() for k, v in self._module.named_parameters() if k in self.shapes}
        leaves = {name: torch.stack([value, value]).requires_grad_() for name, value in own.items()}
        loss = self._for_tasks(self._call, leaves, torch.ones(2, 3, *self.inputs.shape))
        gradients = torch.autograd.grad(
            loss.square().sum(), [*leaves.values()], create_graph=True, materialize_grads=True
        )
        flatten(gradients).square().sum().backward()

    @property
    def layers(self) -> tuple[str, ...]:
        return self._trace.layers

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        trained = (pair for pair in self._module.named_parameters() if pair[1].requires_grad)
        return {name: tuple(value.shape) for name, value in trained}

    @property
    def units(self) -> int:
        return self._trace.units + self.inputs.size

    @property
    def constants(self) -> Params:
        """Of a new module: one that has run may have cached more."""
        made = self._constants_of(self._made(generator(0, "template")))
        return {name: value.detach().cpu().clone() for name, value in made.items()} | self._kept

    def _constants_of(self, module: nn.Module) -> Params:
        frozen = {
            name: value for name, value in module.named_parameters() if not value.requires_grad
        }
        plain = {
            f"{PLAIN}{owner}.{name}": value
            for owner, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, Tensor) and not value.requires_grad
        }
        return frozen | dict(module.named_buffers()) | plain

    def use_constants(self, constants: Params) -> None:
        own = self.constants
        if {k: v.shape for k, v in own.items()} != {k: v.shape for k, v in constants.items()}:
            raise InputError(f"{self._name} has other buffers or frozen parameters than the run's")
        # They travel with every job, so only those that `make` no longer gives are kept.
        self._kept = {
            name: value for name, value in constants.items() if not value.equal(own[name].to(value))
        }
        self._local = threading.local()

    def check_seeding(self) -> None:
        def made(seed: int) -> tuple[Tensor, int]:
            module, last_seed = self._made_and_seed(generator(seed))
            return flatten(dict(module.named_parameters())[name] for name in self.shapes), last_seed

        (first, its_seed), (second, other_seed) = made(0), made(1)
        if its_seed == other_seed and first.equal(second):
            cause = "calls torch.manual_seed, so every seed would start from the same weights"
            raise InputError(f"{self._name} {cause}. Remove the call: it is seeded for you")

    def initial_params(self, rng: np.random.Generator) -> Params:
        """The module's own initialisation, seeded, with the last weights scaled by `head_scale`.

        PyTorch's defaults give large first actions, from which a policy gradient may never recover
        (Andrychowicz et al. 2020). Weights that no seed changes were chosen, and are left alone.
        """
        fresh = dict(self._made(rng).named_parameters())
        other = dict(self._module.named_parameters())
        params = {name: fresh[name].detach().clone() for name in self.shapes}
        last = [name for name in params if name.startswith(f"{self._trace.last_module}.")]
        if any(not params[name].equal(other[name].to(params[name])) for name in last):
            params |= {name: self._head_scale * params[name] for name in last}
        return params

    def _call(self, params: Params, x: Tensor) -> Tensor:
        return cast(Tensor, functional_call(self._module, params, (x,)))

    def _call_and_record(self, params: Params, x: Tensor) -> dict[str, Tensor]:
        with recording(self._module, self.layers) as calls:
            self._call(params, x)
        return {name: self._rows(dict(calls)[name], len(x)) for name in self.layers}

    def _rows(self, output: Tensor, samples: int) -> Tensor:
        has_planes = self._is_labelled and output.ndim == 4 and len(self.inputs.shape) == 3
        return output.flatten(2).mT if has_planes else output.reshape(samples, -1)

    @property
    def uses_batch_statistics(self) -> bool:  # type: ignore[override]
        return self._trace.uses_batch_statistics

    @cached_property
    def has_linear_head(self) -> bool:
        head, x = (
            self._module.get_submodule(self.head),
            torch.linspace(0, 1, 3 * math.prod(self.inputs.shape)),
        )
        if type(head) is not nn.Linear or f"{self.head}.bias" not in self.shapes:
            return False
        x = x.view(3, *self.inputs.shape).to(head.weight)
        features = self._call_to_head({}, x)
        return features.ndim == 2 and torch.equal(head(features), self._module(x))

    def _call_to_head(self, params: Params, x: Tensor) -> Tensor:
        read: list[Tensor] = []
        head = self._module.get_submodule(self.head)
        with head.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0])):
            self._call(params, x)
        return read[-1]

    def features(self, params: Params, observations: Tensor) -> Tensor:
        x = self.inputs.prepared(params, observations)
        return cast(Tensor, self._for_tasks(self._call_to_head, params, x))

    def _for_tasks(self, function: Callable[..., Any], params: Params, x: Tensor) -> Any:
        own = {name: params[name] for name in self.shapes}
        # Making or converting this thread's module cannot happen inside `vmap`.
        if getattr(self._local, "kind", None) != (x.dtype, x.device):
            self._local.kind = x.dtype, x.device
            self._module.to(x)
        if len(x) > 1:
            return vmap(function)(own, x)
        result = function({name: value[0] for name, value in own.items()}, x[0])
        return {k: v[None] for k, v in result.items()} if isinstance(result, dict) else result[None]

    def forward(self, params: Params, observations: Tensor) -> Tensor:
        x = self.inputs.prepared(params, observations)
        return cast(Tensor, self._for_tasks(self._call, params, x))

    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        x = self.inputs.prepared(params, observations)
        return dict(self._for_tasks(self._call_and_record, params, x))

    def actor(self, params: Params) -> Actor:
        # For one task, a plain module is several times as fast.
        is_alone = len(next(iter(params.values()))) == 1
        plain = (
            self.module({name: value[0] for name, value in params.items()}) if is_alone else None
        )

        @torch.no_grad()
        def forward(observations: np.ndarray) -> np.ndarray:
            x = self.inputs.prepared(params, torch.from_numpy(observations))
            outputs = self._for_tasks(self._call, params, x) if plain is None else plain(x[0])[None]
            return np.array(outputs.numpy())

        return forward

    def module(self, params: Params) -> nn.Module:
        module = copy.deepcopy(self._module).to(next(iter(params.values())))
        module.load_state_dict({name: params[name] for name in self.shapes}, strict=False)
        return module

    def settings(self) -> set[str]:
        return {"head_scale"}

    def describe(self) -> str:
        return f"the network {self._name}"
