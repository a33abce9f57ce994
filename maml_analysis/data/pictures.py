"""Folders of image files, one for each class, as arrays of one size."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from maml_analysis.data.classes import Classes
from maml_analysis.errors import InputError, RunWarning

MAX_BYTES = 4 * 2**30
USUAL_SIZE = 32
"""Larger images are shrunk to this, at which a processor learns in minutes."""
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")


def image_files(folder: Path) -> list[Path]:
    """Without what operating systems and editors leave behind. Links to folders are followed."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            found += image_files(path)
        elif path.suffix.lower() in _SUFFIXES:
            found.append(path)
    return found


def read_folders(folder: Path, files: Sequence[Path], size: int | None) -> dict[str, Classes]:
    """A class is a folder that holds images. Folders named as splits may stand above them."""
    by_class = _by_class(folder, files)
    files = [path for own in by_class.values() for path in own]
    size = size or min(
        USUAL_SIZE, max(max(_opened(path, path).size) for path in files[:: len(files) // 50 + 1])
    )
    if 3 * size * size * len(files) > MAX_BYTES:
        raise InputError(
            f"its images are over the limit of {MAX_BYTES // 2**30} GB. Lower --image-size"
        )
    arrays = {key: np.stack([pixels(path, size) for path in own]) for key, own in by_class.items()}
    is_grey = all((each == each[:, :1]).all() for each in arrays.values())
    splits: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (split, name), each in arrays.items():
        splits[split][name] = each[:, :1].copy() if is_grey else each
    if "train" not in splits:
        raise InputError("it has no folder train, beside its other splits")
    return dict(splits)


def _by_class(folder: Path, files: Sequence[Path]) -> Mapping[tuple[str, str], Sequence[Path]]:
    places = {path: path.parent.relative_to(folder).parts for path in files}
    is_split = any(len(own) > 1 and own[0].lower() in _SPLITS for own in places.values())
    found, stray = defaultdict(list), []
    for path, parts in places.items():
        split = _SPLITS.get("".join(parts[:1]).lower()) if is_split else "train"
        if split and (name := "/".join(parts[is_split:])):
            found[split, name].append(path)
        else:
            stray.append(path)
    if not found:
        raise InputError("it has no folders of PNG or JPEG images, one for each class")
    if stray:
        count = f"{len(stray)} image{'s' * (len(stray) > 1)}"
        warnings.warn(
            f"left out {count} in no class's folder, such as {stray[0]}", RunWarning, stacklevel=1
        )
    return found


def _opened(file: Path | IO[bytes], name: object, size: int | None = None) -> Image.Image:
    try:
        with Image.open(file) as image:
            image.draft(
                None, (2 * size, 2 * size) if size else None
            )  # A JPEG decodes faster small.
            return ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is not an image that can be read: {error}") from None


def pixels(file: Path | IO[bytes], size: int) -> np.ndarray:
    """[3, size, size] bytes: upright, stretched to a square, and on white where it is clear."""
    image = _opened(file, getattr(file, "name", file) if not isinstance(file, Path) else file, size)
    if image.mode.startswith("I"):  # Converting 16 bits to 8 would cut them off at 255.
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    image = image.resize((size, size), Image.Resampling.LANCZOS).convert("RGB")
    return np.moveaxis(np.asarray(image), 2, 0)


def resized(images: np.ndarray, size: int | None) -> np.ndarray:
    """[N, channel, height, width], as they are unless a `size` is given."""
    if not size or images.shape[2:] == (size, size):
        return images
    planes = (Image.fromarray(plane) for image in images for plane in image)
    small = [np.asarray(plane.resize((size, size), Image.Resampling.LANCZOS)) for plane in planes]
    return np.stack(small).reshape(*images.shape[:2], size, size)
