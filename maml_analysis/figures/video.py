"""Frames to a captioned GIF or MP4."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw


def side_by_side(
    clips: Sequence[Sequence[np.ndarray]], captions: Sequence[str]
) -> Iterator[np.ndarray]:
    """The clips in a row, under their captions. One that ends early holds its last frame."""
    size = clips[0][0].shape[1]
    banner = Image.new("RGB", (size * len(clips), 2 * (size // 16)), "white")
    for number, caption in enumerate(captions):
        ImageDraw.Draw(banner).text(
            (number * size + 4, 1), caption, "black", font_size=size / 22, spacing=2
        )
    for time in range(max(map(len, clips))):
        yield np.vstack(
            [np.asarray(banner), np.hstack([clip[min(time, len(clip) - 1)] for clip in clips])]
        )


def encode(frames: Sequence[np.ndarray], seconds_per_frame: float, kind: str) -> bytes:
    gif = {"duration": 1000 * seconds_per_frame, "loop": 0}
    mp4 = {"fps": 1 / seconds_per_frame, "macro_block_size": 2, "plugin": "FFMPEG"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"video.{kind}")
        imageio.imwrite(path, np.stack(frames), **gif if kind == "gif" else mp4)
        return path.read_bytes()
