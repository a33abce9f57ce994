"""The short sequence of Meta-World classes: what it learns and forgets, and how long it takes."""

import tempfile
from collections.abc import Iterator

import maml_analysis as ma
from benchmarks.measuring import Row, seconds


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run = ma.train(env="ml10", algo="untrained", out=folder)
        time = seconds(lambda: ma.continual(run, sequence="short", remedy="rehearsal", workers=1))
        metrics = run.table("continual_metrics").query("score == 'success'").set_index("metric")
    learned, forgetting = metrics["value"][["learned", "forgetting"]]
    detail = f"learned {learned:.2f}, forgetting {forgetting:.2f}"
    work = "the short sequence with rehearsal, on one core"
    yield Row(work, time / 60, " min", at_most=6, detail=detail)
