"""Memory over a long run."""

import statistics
from collections.abc import Iterator

import psutil

from benchmarks.measuring import ML10, NAVIGATION, Row, iterations, resident_gb


def rows() -> Iterator[Row]:
    for name, settings, early, late in (("navigation", NAVIGATION, 20, 200), ("ML10", ML10, 5, 30)):
        sizes = [resident_gb(psutil.Process()) for _ in iterations(settings, late, workers=2)]
        # The median of three iterations, since the allocator returns memory in fits.
        first, last = (statistics.median(sizes[end - 3 : end]) for end in (early, late))
        work = f"memory growth on {name}, iteration {early} to {late}"
        yield Row(
            work, 100 * (last / first - 1), "%", at_most=5, detail=f"{first:.2f} to {last:.2f} GB"
        )
