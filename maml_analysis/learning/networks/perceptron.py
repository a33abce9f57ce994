"""The built-in multilayer perceptron. Its forward passes are tested to agree."""

import math
from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from maml_analysis.learning.networks.derivatives import ForwardPass
from maml_analysis.learning.networks.inputs import Inputs
from maml_analysis.learning.networks.network import Actor, Network
from maml_analysis.learning.parameters import CONTEXT, Params

_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Perceptron(Network):
    """A hidden layer is linear, then any layer normalisation, then its activation."""

    inputs: Inputs
    outputs: int
    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    layer_norm: bool = False
    head_scale: float = 0.01

    def __post_init__(self) -> None:
        flat = replace(self.inputs, observation_shape=(self.inputs.size,), image=None)
        object.__setattr__(self, "inputs", flat)

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return (*(f"hidden{n + 1}" for n in range(len(self.hidden_sizes))), "head")

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        sizes = pairwise((*self.inputs.shape, *self.hidden_sizes, self.outputs))
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (fan_in, fan_out) in zip(self.layers, sizes, strict=True):
            shapes |= {f"{layer}.weight": (fan_out, fan_in), f"{layer}.bias": (fan_out,)}
            if self.layer_norm and layer != "head":
                shapes |= {f"{layer}.norm_weight": (fan_out,), f"{layer}.norm_bias": (fan_out,)}
        return shapes

    @property
    def units(self) -> int:
        return sum(self.hidden_sizes)

    def initial_params(self, rng: np.random.Generator) -> Params:
        """Glorot-uniform weights [out, in] and zero biases.

        Normalising an all-zero layer has no bounded gradient, and normalised units would give large
        first actions. So with `layer_norm`, hidden biases are random and the head is scaled down.
        """
        params = {}
        for name, shape in self.shapes.items():
            if len(shape) == 2:
                bound = math.sqrt(6 / sum(shape))
                params[name] = torch.from_numpy(rng.uniform(-bound, bound, shape)).float()
            else:
                params[name] = torch.full(shape, float(name.endswith("weight")))
        if self.layer_norm:
            for layer, size in zip(self.layers, self.hidden_sizes, strict=False):
                params[f"{layer}.bias"] = torch.from_numpy(rng.uniform(-0.5, 0.5, size)).float()
            params["head.weight"] *= self.head_scale
        return params

    def forward(self, params: Params, observations: Tensor) -> Tensor:
        return self.activations(params, observations)["head"]

    def features(self, params: Params, observations: Tensor) -> Tensor:
        if not self.hidden_sizes:
            return self.inputs.prepared(params, observations)
        return self.activations(params, observations)[self.layers[-2]]

    def activations(self, params: Params, observations: Tensor) -> dict[str, Tensor]:
        x, layers = self.inputs.prepared(params, observations), {}
        activate = torch.tanh_ if self.activation == "tanh" else torch.relu_
        for name in self.layers:
            x = torch.baddbmm(params[f"{name}.bias"][:, None], x, params[f"{name}.weight"].mT)
            if self.layer_norm and name != "head":
                weight, bias = (params[f"{name}.norm_{k}"][:, None] for k in ("weight", "bias"))
                x = torch.addcmul(bias, nn.functional.layer_norm(x, x.shape[-1:]), weight)
            layers[name] = x = x if name == "head" else activate(x)
        return layers

    @property
    def has_forward_pass(self) -> bool:
        return not (self.layer_norm or self.inputs.context_size)

    def forward_pass(self, params: Params, x: Tensor) -> ForwardPass:
        return ForwardPass(self.layers, self.activation == "tanh", params, x)

    @torch.no_grad()
    def actor(self, params: Params) -> Actor:
        """In NumPy: between physics steps the processor's caches are cold, and PyTorch's longer way
        to each kernel then costs a tenth of a Meta-World step."""
        inputs, is_tanh = self.inputs, self.activation == "tanh"
        size, encode = inputs.shape[0] - inputs.context_size, None
        weights = [params[f"{name}.weight"].mT for name in self.layers]
        biases = [params[f"{name}.bias"][:, None] for name in self.layers]
        # The context and a plain scaling are the same at every step, so they join the first layer.
        if CONTEXT in params:
            biases[0] = biases[0] + params[CONTEXT][:, None] @ weights[0][:, size:]
        weights[0] = weights[0][:, :size]
        if inputs.is_plain:
            offset, scale = inputs.scaling(biases[0])
            weights[0] = scale[:, None] * weights[0]
            biases[0] = biases[0] - offset[None] @ weights[0]
        else:
            encode = inputs.in_numpy()
        *hidden, (head_weight, head_bias) = [
            (weight.contiguous().numpy(force=True), bias.numpy(force=True))
            for weight, bias in zip(weights, biases, strict=True)
        ]
        norms = [
            [
                params[f"{name}.norm_{kind}"][:, None].numpy(force=True)
                for kind in ("weight", "bias")
            ]
            for name in self.layers[:-1]
            if self.layer_norm
        ]

        def forward(observations: np.ndarray) -> np.ndarray:
            x: np.ndarray = observations.astype(inputs.dtype)
            x = encode(x).astype(np.float32, copy=False) if encode else x
            for number, (weight, bias) in enumerate(hidden):
                x = x @ weight
                x += bias
                if norms:
                    x -= x.mean(axis=-1, keepdims=True)
                    x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + _NORM_EPSILON)
                    x = x * norms[number][0] + norms[number][1]
                x = np.tanh(x, out=x) if is_tanh else np.maximum(x, 0, out=x)
            return np.asarray(x @ head_weight + head_bias)

        return forward

    def module(self, params: Params) -> nn.Module:
        def filled(module: nn.Module, prefix: str) -> nn.Module:
            for kind in ("weight", "bias"):
                setattr(module, kind, nn.Parameter(params[prefix + kind].clone()))
            return module

        activation = nn.Tanh if self.activation == "tanh" else nn.ReLU
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for name in self.layers:
            fan_out, fan_in = self.shapes[f"{name}.weight"]
            parts = [filled(nn.Linear(fan_in, fan_out, device="meta"), f"{name}.")]
            if self.layer_norm and name != "head":
                parts.append(filled(nn.LayerNorm(fan_out, device="meta"), f"{name}.norm_"))
            layers[name] = parts[0] if name == "head" else nn.Sequential(*parts, activation())
        return nn.Sequential(layers)

    def settings(self) -> set[str]:
        return super().settings() - (set() if self.layer_norm else {"head_scale"})

    def describe(self) -> str:
        if not self.hidden_sizes:
            return "no hidden layer"
        sizes = " and ".join(map(str, self.hidden_sizes))
        norm = ", with layer normalisation" if self.layer_norm else ""
        return f"{self.activation} hidden layers of {sizes} units{norm}"
