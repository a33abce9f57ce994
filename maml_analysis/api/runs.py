"""A run, as users hold it."""

import html
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from maml_analysis.assembly import make_policy
from maml_analysis.config.labels import method_label
from maml_analysis.config.training import PARTS
from maml_analysis.envs.family import Family
from maml_analysis.errors import InputError, unknown_name
from maml_analysis.learning.module import PolicyModule, as_module
from maml_analysis.learning.recurrent.module import MemoryModule
from maml_analysis.scores import Scores
from maml_analysis.store.run import RunFolder, open_run, state_of, stored_results
from maml_analysis.store.trust import open_parts, restore_constants
from maml_analysis.workers.isolation import isolated

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run(RunFolder):
    """A run folder. Its checkpoints and tables are read when asked for, so it may be training."""

    @isolated()
    def policy(self, checkpoint: int | None = None) -> PolicyModule | MemoryModule:
        """The meta-policy, by default the last saved, as a `torch.nn.Module` with `act`."""
        config, family = open_parts(self, ["network"], {}, {})
        policy, params = make_policy(config, family), state_of(self, checkpoint).params
        policy.check_params(params, self.path, family.name)
        restore_constants(self, policy)
        own = {name: value[0] for name, value in policy.for_tasks(params, 1).items()}
        return as_module(policy, own, family.flattener())

    @isolated()
    def family(self) -> Family:
        """The task family, with the run's settings."""
        return open_parts(self, [], {}, {})[1]

    def figure(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        score: str | None = None,
        step: int | None = None,
        measures: Sequence[str] | None = None,
        panel: int | str | None = None,
        size: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """A figure of a stored table, by its file's name, such as "rep_change" or "probe_train".

        The keywords are as in `Study.figure`.
        """
        from maml_analysis.analyses.catalogue import all_figures
        from maml_analysis.analyses.drawing import figures_of, run_figures

        figures = all_figures(self.record.scores)
        sources: dict[str, Any] = {"learning_curve": ("learning_curve", None)}
        for result in stored_results(self):
            own = figures_of(result.checksums, Scores.parse(result.record["scores"]))
            sources |= {key + result.place.suffix: (key, result) for key in own}
        if name not in sources:
            if name in figures:
                raise InputError(
                    f"{self.path} has no table {figures[name].table}: run its analysis"
                )
            raise unknown_name(f"figure of {self.path}", name, sources)
        key, result = sources[name]
        tables, record = (
            (result.tables(), result.record) if result else ({"metrics": self.metrics}, {})
        )
        looks = {key: {"labels": labels, "score": score, "size": size}}
        looks[key] |= {"step": step, "measures": measures, "panel": panel}
        if drawn := run_figures(self, [key], tables, record, looks, ax):
            return drawn[key]
        raise InputError(f"the figure {name} does not apply to {self.path}")

    def _facts(self) -> dict[str, object]:
        config, saved = self.config, self.checkpoints
        tables = sorted(path.stem for path in self.path.glob("analysis/*.csv"))
        return {
            "method": method_label(config),
            "family": config.env,
            "seed": config.seed,
            "iterations": f"{max(saved, default=0)} of {config.num_iterations}",
            "tables": ", ".join(tables) or "none yet",
            "folder": self.path,
        }

    def __repr__(self) -> str:
        layout = "<Run {method} on {family}, seed {seed}, {iterations} iterations, in {folder}>"
        return layout.format_map(self._facts())

    def _repr_html_(self) -> str:
        return facts_as_html("Run", self._facts())


def facts_as_html(title: str, facts: dict[str, object]) -> str:
    cell = '<{0} style="text-align: left">{1}</{0}>'
    rows = (
        f"<tr>{cell.format('th', key)}{cell.format('td', html.escape(str(value)))}</tr>"
        for key, value in facts.items()
    )
    return f"<table><caption>{html.escape(title)}</caption>{''.join(rows)}</table>"


def load_run(
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    network: Any = None,
    inner: Any = None,
    outer: Any = None,
    baseline: Any = None,
) -> Run:
    """Open a run folder. Code that it names runs only if you name it again, or give the object."""
    named = dict(zip(PARTS, (env, network, inner, outer, baseline), strict=True))
    if isinstance(path, Run) and all(value is None for value in named.values()):
        return path
    return Run(**vars(open_run(path, named)))
