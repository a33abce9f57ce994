"""Writing a video, or navigation's trajectory plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.analyses import render as filming
from maml_analysis.analyses.analysis import Work
from maml_analysis.analyses.drawing import draw_run_tables, run_figures
from maml_analysis.api.analyses import RunLike
from maml_analysis.api.keywords import with_settings
from maml_analysis.api.records import check_destination, destination_of, record_of, store
from maml_analysis.config.analyses import RenderSettings
from maml_analysis.envs.abilities import OnAPlane
from maml_analysis.errors import InputError
from maml_analysis.figures.style import encoded
from maml_analysis.figures.video import encode, side_by_side
from maml_analysis.instruments.opening import open_analysed
from maml_analysis.store.files import check_writable, write_atomically
from maml_analysis.store.replacing import replace_files
from maml_analysis.store.run import open_run
from maml_analysis.workers.isolation import isolated


@with_settings(RenderSettings)
def render(run: RunLike, **settings: Any) -> Path:
    """Film the policy before and after adapting, or draw navigation's paths. Gives the file.

    A file that `out` names is replaced, and so is the run's own earlier one.
    """
    return next(path for path in rendered(run, settings) if path.suffix != ".csv")


@isolated()
def rendered(source: RunLike, given: Mapping[str, Any]) -> list[Path]:
    run = open_run(source)
    analysed = open_analysed(run, RenderSettings.parse(given))
    if "episodes" not in analysed.offers:
        raise InputError(f"render needs episodes, which {analysed.family.name} does not have")
    place, out = destination_of("render", analysed), analysed.settings.out
    is_named = out is not None and out.suffix.lower() in (".gif", ".mp4", ".png", ".pdf")
    path = out if out and is_named else place.path("render", analysed.settings.format)
    kind = path.suffix[1:].lower()
    check_writable(path.parent)
    if isinstance(analysed.family, OnAPlane):
        if not is_named:
            check_destination("render", ["render"], analysed, place)
            paths, record = filming.paths(analysed), record_of("render", 1, analysed, Work(0, 0))
            stored = store(analysed, place, record, {"render": paths})
            return stored + draw_run_tables(run, {"render": paths}, place, record)
        if kind in ("gif", "mp4"):
            raise InputError("navigation is drawn as a figure: name a .png or .pdf file")
        content = encoded(
            run_figures(run, None, {"render": filming.paths(analysed)}, {})["render"]
        )[kind]
    else:
        if kind not in ("gif", "mp4"):
            raise InputError(f"a video of {analysed.family.name} is a .gif or .mp4, not a .{kind}")
        pairs = filming.clips(analysed)
        frames = [
            frame
            for pair in pairs
            for frame in side_by_side([c.frames for c in pair], [c.caption for c in pair])
        ]
        content = encode(frames, pairs[0][0].seconds_per_frame, kind)
    if is_named:
        write_atomically(path, content)
    else:
        replace_files(
            path.parent, {path: content}, [path], {path: out and f"{path} may show another run"}
        )
    return [path]
