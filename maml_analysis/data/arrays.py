"""An .npz file of samples and labels."""

import zipfile
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.special import bdtrc

from maml_analysis.data.classes import Classes, grouped
from maml_analysis.data.pictures import MAX_BYTES, resized
from maml_analysis.errors import InputError

_SUFFIXES = {
    "train": ("_train", ""),
    "validation": ("_val", "_valid", "_validation"),
    "test": ("_test",),
}
_CHANNELS = (1, 2, 3, 4)
_BY_CHANCE = 1e-3


def read_arrays(path: Path, size: int | None) -> dict[str, Classes]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_BYTES:
                raise InputError(f"its arrays are over the limit of {MAX_BYTES // 2**30} GB")
        with np.load(path) as file:
            keys = {key.lower(): key for key in file}
            splits = {
                split: _classes(file[keys[f"x{end}"]], file[keys[f"y{end}"]], end, size)
                for split, end in _endings(keys).items()
            }
    except InputError:
        raise
    except zipfile.BadZipFile:
        raise InputError("it is neither an .npz file nor a folder of images") from None
    except ValueError as error:
        advice = (
            "Save labels as numbers or by np.array(labels, dtype=str), and samples of one shape"
        )
        raise InputError(f"it cannot be read: {error}. {advice}") from None
    shapes = {split: next(iter(own.values())).shape[1:] for split, own in splits.items()}
    if len(set(shapes.values())) > 1:
        raise InputError(f"its samples differ in shape between the splits: {shapes}")
    if len({next(iter(own.values())).dtype for own in splits.values()}) > 1:
        raise InputError("its splits differ in type, and so perhaps in scale. Save all alike")
    return splits


def _endings(keys: Mapping[str, str]) -> dict[str, str]:
    found = {
        split: end
        for split, own in _SUFFIXES.items()
        for end in own[::-1]
        if {f"x{end}", f"y{end}"} & {*keys}
    }
    for name in (axis + end for end in ({"train": "_train"} | found).values() for axis in "xy"):
        if name not in keys:
            raise InputError(f"it has no array {name}. It has {', '.join(keys.values()) or 'none'}")
    return found


def _classes(x: np.ndarray, y: np.ndarray, end: str, size: int | None) -> Classes:
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise InputError(
            f"x{end} must be numbers [sample, feature], or images, not {x.dtype} {x.shape}"
        )
    if len(y := _labels(y, end)) != len(x):
        raise InputError(f"x{end} has {len(x)} samples, and y{end} has {len(y)} labels")
    with np.errstate(over="ignore"):
        x = x if x.dtype == np.uint8 and x.ndim > 2 else x.astype(np.float32)
    if not (is_sound := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise InputError(f"sample {is_sound.argmin()} of x{end} is not finite")
    if x.ndim == 2 and size:
        raise InputError(f"image_size is for images, and x{end} is {x.shape}")
    return grouped(x if x.ndim == 2 else resized(_channels_first(x, end), size), y)


def _labels(y: np.ndarray, end: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    if y.ndim == 0 or y.size != len(y) or (y.dtype.kind == "f" and not (y % 1 == 0).all()):
        raise InputError(f"y{end} must give each sample one class, as a whole number or a name")
    if y.dtype.kind == "S":
        return np.char.decode(y.ravel())
    return y.ravel().astype(int) if y.dtype.kind in "fb" else y.ravel()


def _channels_first(x: np.ndarray, end: str) -> np.ndarray:
    if x.ndim == 3:
        return x[:, None]
    is_first, is_last = (x.shape[axis] in _CHANNELS for axis in (1, 3))
    if is_first == is_last:  # Then two equal sides tell.
        is_first, is_last = x.shape[2] == x.shape[3], x.shape[1] == x.shape[2]
    if is_first == is_last:
        raise InputError(f"x{end} is {x.shape}, which does not show on which axis its channels are")
    return x if is_first else np.ascontiguousarray(np.moveaxis(x, 3, 1))


def renamed_if_numbered_afresh(splits: Mapping[str, Classes]) -> Mapping[str, Classes]:
    """Where each split counts its classes from 0 or from 1, equal labels may or may not be one
    class. The samples tell: a class's mean is then nearest to that of its namesake."""
    starts = {next(iter(own)) for own in splits.values()}
    if len(splits) == 1 or starts not in ({"0"}, {"1"}):
        return splits
    first = int(starts.pop())
    if any([*own] != [str(first + k) for k in range(len(own))] for own in splits.values()):
        return splits
    if any(_are_namesakes_alike(*pair) for pair in combinations(splits.values(), 2)):
        return splits
    return {split: {f"{split} {k}": v for k, v in own.items()} for split, own in splits.items()}


def _are_namesakes_alike(first: Classes, second: Classes) -> bool:
    more, fewer = (
        np.stack([each.mean(axis=0).ravel() for each in own.values()])
        for own in sorted([first, second], key=len, reverse=True)
    )
    nearest = ((more**2).sum(axis=1) - 2 * fewer @ more.T).argmin(axis=1)
    hits = int((nearest == np.arange(len(fewer))).sum())
    is_telling = bool(hits) and bdtrc(hits - 1, len(fewer), 1 / len(more)) < _BY_CHANCE
    return is_telling or 2 * hits > len(fewer)
