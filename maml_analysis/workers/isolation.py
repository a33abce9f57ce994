"""The caller's global settings neither reach a computation nor are changed by it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn.attention import SDPBackend, sdpa_kernel

from maml_analysis.user_code.loading import one_use


@contextmanager
def _full_precision() -> Iterator[None]:
    """PyTorch 2.9 added a switch for each backend, and then refuses to read the old one."""
    cuda, cpu = torch.backends.cuda, torch.backends.mkldnn
    owners: list[Any] = [cuda.matmul, getattr(cpu, "matmul", None), getattr(cpu, "conv", None)]
    saved = [(each, each.fp32_precision) for each in owners if hasattr(each, "fp32_precision")]
    old = "highest"
    with suppress(RuntimeError):
        old = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    for owner, _ in saved:
        owner.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for owner, precision in saved:
            owner.fp32_precision = precision


class _ProcessSettings:
    """Those that all threads share. The first thread in sets them; the last out restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._threads = torch.get_num_threads()
                self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                self._undo.enter_context(_full_precision())
                self._undo.enter_context(threadpool_limits(1))
                fused = torch.backends.mha.get_fastpath_enabled()
                self._undo.callback(torch.backends.mha.set_fastpath_enabled, fused)
                # The fused kernels of attention have no second derivatives.
                self._undo.enter_context(sdpa_kernel(SDPBackend.MATH))
                torch.backends.mha.set_fastpath_enabled(False)
                torch.set_default_dtype(torch.float32)
            self._users += 1
            _this_thread.depth = getattr(_this_thread, "depth", 0) + 1
            torch.set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            _this_thread.depth -= 1
            if not self._users:
                self._undo.close()
            if not _this_thread.depth:  # PyTorch keeps a count for each thread.
                torch.set_num_threads(self._threads)


_process_settings, _this_thread = _ProcessSettings(), threading.local()


@contextmanager
def isolated() -> Iterator[None]:
    """One thread, float32 on the CPU, gradients on, no autocast, and NumPy's usual warnings."""
    with ExitStack() as stack:
        stack.enter_context(_process_settings)
        stack.enter_context(one_use())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        if torch.get_default_device().type != "cpu":  # This mode slows every operation.
            stack.enter_context(torch.device("cpu"))
        yield
