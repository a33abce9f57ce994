"""The one way in which results are replaced: all at once, and with nothing lost.

New files are written to a hidden folder, whose renaming commits them, and are then moved into
place. If a crash interrupts that, the next reader or writer finishes it.
"""

import shutil
import warnings
import zlib
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from pathlib import Path

import filelock

from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store.files import Content, as_bytes, as_json, read_json, write_durably

EARLIER = "earlier"
"""The folder for what newer results have displaced."""
_WRITTEN = ".written.json"
"""The checksum of each file as it was written, by which an edit is seen."""
_STAGED, _COMMITTED, _LOCK = ".staged", ".committed", ".replacing.lock"


def check_replaceable(paths: Iterable[Path], ours: Collection[Path]) -> None:
    for path in paths:
        if path not in ours and (path.exists() or path.is_symlink()):
            cause = "would be overwritten, and nothing shows that maml-analysis wrote it"
            raise InputError(f"{path} {cause}. Move it away, or choose another --out")


def replace_files(
    folder: Path,
    new: Mapping[Path, Content],
    ours: Collection[Path] = (),
    irreplaceable: Mapping[Path, str | None] | None = None,
) -> None:
    """Put the `new` files in place of `ours`, and remove those of `ours` that are not among them.

    All lie below `folder`. A file that was edited, or that is `irreplaceable` for a given reason,
    is set aside and named.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / _LOCK):
        _finish_cut_off(folder)
        check_replaceable(new, ours)
        written = checksums_written(folder)
        files, said = {path: as_bytes(content) for path, content in new.items()}, []
        for path in filter(Path.is_file, dict.fromkeys(ours)):
            old, name = path.read_bytes(), path.relative_to(folder).as_posix()
            is_edited = written.pop(name, None) not in (None, zlib.crc32(old))
            reason = (irreplaceable or {}).get(path) or (is_edited and f"{path} has been edited")
            if reason and old != files.get(path):
                files[kept := free_name(path, f"{path.suffix}.kept")] = old
                said.append(f"{reason}. It is kept as {kept.name}")
        written |= {path.relative_to(folder).as_posix(): zlib.crc32(files[path]) for path in new}
        files[folder / _WRITTEN] = as_json(written).encode()
        _commit(folder, files, set(ours) - files.keys())
    for message in said:
        warnings.warn(message, RunWarning, stacklevel=1)


def checksums_written(folder: Path) -> dict[str, int]:
    """By each file's path in the folder."""
    return read_json(folder / _WRITTEN) if (folder / _WRITTEN).exists() else {}


def _commit(folder: Path, files: Mapping[Path, bytes], gone: Iterable[Path]) -> None:
    staged = folder / _STAGED
    shutil.rmtree(staged, ignore_errors=True)
    try:
        for path in filter(Path.exists, gone):
            write_durably(staged / "gone" / path.relative_to(folder), b"", path)
        for path, content in files.items():
            write_durably(staged / "new" / path.relative_to(folder), content, path)
        staged.rename(folder / _COMMITTED)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    for path in filter(Path.is_file, list(committed.glob("*/**/*"))):
        kind, *place = path.relative_to(committed).parts
        target = folder.joinpath(*place)
        if kind == "new":
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
        else:
            target.unlink(missing_ok=True)
    if committed.exists():
        shutil.rmtree(committed)


def settle(folder: Path) -> None:
    """Before reading: wait for a replacement that is under way, or finish one that was cut off."""
    if (folder / _COMMITTED).exists():
        with filelock.FileLock(folder / _LOCK):
            _finish_cut_off(folder)


def _finish_cut_off(folder: Path) -> None:
    """The folder may be a stranger's, whose links must not lead this out of it."""
    committed = folder / _COMMITTED
    for path in (committed, *committed.rglob("*")):
        target = folder.joinpath(*path.relative_to(committed).parts[1:])
        if path.is_symlink() or not target.resolve().is_relative_to(folder.resolve()):
            cause = f"is an unfinished replacement that would follow a link, to {target.resolve()}"
            advice = "Put a folder in place of the link; or if it is not your own, delete it"
            raise InputError(f"{committed} {cause}. {advice}")
    _move_into_place(folder)


def free_name(path: Path, suffix: str) -> Path:
    """With this suffix, and a number if that name is taken."""
    endings = (suffix + (f"{'' if suffix else '-'}{n}" if n > 1 else "") for n in count(1))
    names = (path.with_name(path.stem + ending) for ending in endings)
    return next(name for name in names if not name.exists())
