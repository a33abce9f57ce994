"""All pairs of 10 layers of 256 units, against the CKA packages of PyPI. Each has both cores."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

import maml_analysis as ma
from benchmarks.measuring import Row, alternating, peak_gb, seconds

_LAYERS, _UNITS, _SAMPLES, _BATCH = 10, 256, 20_000, 250
_NAMES = [str(number) for number in range(_LAYERS)]


class _Batches:
    """Made as they are asked for, so that the inputs take no memory."""

    def __init__(self, samples: int) -> None:
        self._count = samples // _BATCH

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        draws = torch.Generator().manual_seed(0)
        for _ in range(self._count):
            yield [torch.randn(_BATCH, _UNITS, generator=draws), torch.zeros(_BATCH)]


def _models() -> list[nn.Module]:
    torch.manual_seed(0)
    layers = ([nn.Linear(_UNITS, _UNITS) for _ in _NAMES] for _ in range(2))
    return [nn.Sequential(*own) for own in layers]


def ours(measure: str, samples: int = _SAMPLES) -> None:
    ma.compare_modules(*_models(), _Batches(samples), measures=measure, pairs="all")


def _peers() -> dict[str, Callable[[int], object]]:
    """All of them average over batches, which is our `cka_minibatch`."""
    import cka
    import ckatorch
    import torch_cka

    def with_torch_cka(samples: int) -> None:
        loader = torch.utils.data.DataLoader(list(_Batches(samples)), batch_size=None)
        torch_cka.CKA(*_models(), "a", "b", _NAMES, _NAMES).compare(loader, loader)

    def with_ckatorch(samples: int) -> None:
        # It takes a batch's second axis for the samples.
        inputs = [{"input": x} for x, _ in _Batches(samples)]
        batches = torch.utils.data.DataLoader(inputs, 1, shuffle=True)
        ckatorch.CKA(*_models(), _NAMES)(batches, epochs=1)

    return {
        "pytorch-cka": lambda n: cka.compute_cka(*_models(), _Batches(n), progress=False),
        "ckatorch": with_ckatorch,
        "torch-cka": with_torch_cka,
    }


def rows() -> Iterator[Row]:
    small, large = (
        peak_gb(
            [sys.executable, "-c", f"from benchmarks.modules import ours; ours('cka_linear', {n})"]
        )
        for n in (_SAMPLES, 10 * _SAMPLES)
    )
    yield Row("all pairs of 10 layers on 20,000 samples, peak memory", small, " GB", at_most=0.5)
    yield Row("the same on ten times the samples", large / small, "x", at_most=1.05)
    peers = _peers()
    # Some take minutes, so the fastest is found on a part of the samples.
    fastest = min(peers, key=lambda name: seconds(partial(peers[name], 4 * _BATCH), repeats=3))
    works = [
        partial(ours, "cka_minibatch"),
        partial(ours, "cka_linear"),
        partial(peers[fastest], _SAMPLES),
    ]
    *times, theirs = alternating(*(partial(seconds, work) for work in works), repeats=7)
    for kind, time, target in zip(("minibatch", "exact"), times, (0.8, 1.5), strict=True):
        detail = f"{time:.2f} s against {theirs:.2f} s for {fastest}, the fastest of {len(peers)}"
        work = f"its time with {kind} CKA, over a package's minibatch CKA"
        yield Row(work, time / theirs, "x", at_most=target, detail=detail)
