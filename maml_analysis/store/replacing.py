"""The one rule by which results are replaced.

A command replaces only what it wrote itself, only once the replacement is whole, and never what
cannot be made again. Its caller says which files are which.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from maml_analysis.errors import InputError, RunWarning
from maml_analysis.store.files import Content, staged


def check_replaceable(paths: Iterable[Path], ours: Collection[Path]) -> None:
    for path in paths:
        if path not in ours and (path.exists() or path.is_symlink()):
            cause = "would be overwritten, and nothing shows that maml-analysis wrote it"
            raise InputError(f"{path} {cause}. Move it away, or choose another --out")


def replace_files(
    new: Mapping[Path, Content],
    ours: Collection[Path] = (),
    irreplaceable: Mapping[Path, str] | None = None,
) -> None:
    """Put the `new` files in place of `ours`, and remove those of `ours` that are not among them.

    Nothing changes until every new file is on the disk. An `irreplaceable` file, given with the
    reason, is set aside and not lost. List a record before the files that it describes: a crash
    between them then leaves a mismatch that can be seen, and no file that looks like a stranger's.
    """
    check_replaceable(new, ours)
    with ExitStack() as stack:
        ready = {path: stack.enter_context(staged(path, content)) for path, content in new.items()}
        for path, reason in (irreplaceable or {}).items():
            if path.exists():
                kept = set_aside(path, f"{path.suffix}.kept")
                warnings.warn(f"{reason}. It is kept as {kept.name}", RunWarning, stacklevel=1)
        for path in set(ours) - set(new):
            path.unlink(missing_ok=True)
        for path, partial in ready.items():
            partial.replace(path)


def set_aside(path: Path, suffix: str) -> Path:
    """Rename a file, to a name that no other has."""
    names = (path.with_suffix(f"{suffix}{number if number > 1 else ''}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))
