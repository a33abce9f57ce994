"""From a path to a `Dataset`. Each process reads it once, and again if its files change."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from maml_analysis.data import omniglot
from maml_analysis.data.arrays import read_arrays, renamed_if_numbered_afresh
from maml_analysis.data.classes import Dataset, check_apart, with_all_splits
from maml_analysis.data.pictures import image_files, read_folders
from maml_analysis.errors import InputError


class Source(NamedTuple):
    """It is small, and travels with the jobs in place of the samples."""

    path: Path
    is_omniglot: bool
    size: int | None
    ways: int
    stamp: int
    """It changes if a file does."""

    @classmethod
    def at(cls, path: Path | None, is_omniglot: bool, size: int | None, ways: int) -> Self:
        if not (path := path or omniglot.downloaded()).exists():
            raise InputError(f"there is no file or folder {path}. Give its place as --data")
        files = [*image_files(path), *path.glob("*.zip")] if path.is_dir() else [path]
        stamps = [
            (hash(each.parts[-3:]), (s := each.stat()).st_size, s.st_mtime_ns) for each in files
        ]
        return cls(path.resolve(), is_omniglot, size, ways, hash(tuple(stamps)))


@lru_cache(maxsize=4)
def dataset(source: Source) -> Dataset:
    path, is_omniglot, size, ways, _ = source
    try:
        if path.is_file():
            splits = renamed_if_numbered_afresh(read_arrays(path, size))
        elif is_omniglot:
            splits = omniglot.read_omniglot(path, size or omniglot.SIZE)
        else:
            splits = read_folders(path, image_files(path), size)
        check_apart(splits)
        return Dataset(with_all_splits(splits, ways))
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from None
