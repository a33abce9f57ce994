"""Writing a video, or navigation's trajectory plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maml_analysis.analyses import render as filming
from maml_analysis.analyses.subject import open_subject
from maml_analysis.api.analyses import destination_of, record_of
from maml_analysis.api.figures import draw_run_table
from maml_analysis.config.analyses import RenderSettings
from maml_analysis.errors import InputError
from maml_analysis.report.catalogue import render_figures
from maml_analysis.report.video import encode, side_by_side
from maml_analysis.store.run import Run
from maml_analysis.store.tables import Destination
from maml_analysis.workers import Workers


def render(run: Run, given: Mapping[str, Any]) -> list[Path]:
    subject = open_subject(run, RenderSettings.parse(given))
    place, name, kind = destination_of(subject), "render", str(subject.settings.format)
    if place.folder.suffix.lower() in (".gif", ".mp4", ".png", ".pdf"):
        name, kind = place.folder.stem, place.folder.suffix[1:].lower()
        place = Destination(place.folder.parent)
    place.check_writable()
    with Workers(1):
        if subject.family.name == "navigation":
            if name != "render" and kind in ("gif", "mp4"):
                raise InputError("navigation is drawn as a figure: name a .png or .pdf file")
            paths = filming.paths(subject)
            if name != "render":
                return place.write(name, render_figures("render", paths, {})["render"])
            stored = place.store("render", {"render": paths}, record_of(subject))
            return stored + draw_run_table(run, "render", paths, place)
        if kind not in ("gif", "mp4"):
            raise InputError(f"a video of {subject.family.name} is a .gif or .mp4, not a .{kind}")
        pairs = filming.clips(subject)
    frames = [
        frame
        for pair in pairs
        for frame in side_by_side([c.frames for c in pair], [c.caption for c in pair])
    ]
    return place.write(name, {kind: encode(frames, pairs[0][0].seconds_per_frame, kind)})
