"""What a study's folder keeps so that it stands alone: its study file, the presets that it began
with, and the checkpoints and scores from elsewhere that it starts from or is compared with."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from maml_analysis.config.presets import copy_of
from maml_analysis.store.checkpoints import CONSTANTS, checkpoint_path, saved_iterations
from maml_analysis.store.files import Content, as_bytes, as_json, read_json, safe_name
from maml_analysis.store.keys import run_key
from maml_analysis.store.replacing import (
    check_replaceable,
    checksums_written,
    replace_files,
    settle,
)
from maml_analysis.store.run import open_run, run_of
from maml_analysis.store.score_files import MAX_BYTES
from maml_analysis.study.spec import STUDY_FILE
from maml_analysis.user_code.reference import as_named

_PRESETS, _PATHS, _COPIES = "presets.json", "paths.json", "starts"


class Origin:
    def __init__(self, out: Path, home: Path | None = None) -> None:
        """`home` is the study folder that keeps the file being run, if one does."""
        settle(out)
        self.out = out.resolve()
        stored = read_json(out / _PRESETS) if (out / _PRESETS).is_file() else {}
        self.is_kept = "defaults" in stored
        self.presets: dict[str, Any] = stored if self.is_kept else {}
        self._is_own_file = home is not None
        self._keeper = self.out if self.is_kept or not home else home.resolve()
        """The folder whose paths and copies count: this one, or the one that it begins from."""
        has_paths = (self.is_kept or home) and (self._keeper / _PATHS).is_file()
        self._paths: dict[str, str] = read_json(self._keeper / _PATHS) if has_paths else {}
        """From a path in the study file to its place in the folder."""
        self._copies: dict[Path, Content] = {}

    def recovered(self) -> Iterator[str]:
        """In words, the presets that were just taken from the runs of a folder that kept none."""
        for name, values in self.presets.items() if not self.is_kept else ():
            if name == "study":
                continue
            kept = ", ".join(f"{key} {value}" for key, value in values.items())
            others = "A method that it has not run gets today's presets"
            yield f"From its runs, the study keeps these settings for {name}: {kept}. {others}."

    def locate(self, typed: Path) -> Path:
        """Where a run that the study file names is now, though the folder may have moved.

        A folder's own file means its copies: what lies at that path here may be another run.
        """
        known, path = self._paths.get(str(typed)), typed.resolve()
        if known and not known.startswith(f"{_COPIES}/"):
            return self.out / known
        if known and (self._is_own_file or not path.exists()):
            return self._keeper / known
        if path.is_relative_to(self.out):
            self._paths[str(typed)] = path.relative_to(self.out).as_posix()
        return path

    def will_copy(self, typed: Path, iteration: int) -> None:
        """If that run lies elsewhere: its record, this checkpoint and its last."""
        if not (path := self.locate(typed)).is_relative_to(self.out):
            run = open_run(run_of(path))
            copy = self.out / _COPIES / run_key(run.record)[:8] / run.path.name
            self._copies[copy / "config.json"] = as_json(run.record.as_json())
            if (run.path / CONSTANTS).exists():
                self._copies[copy / CONSTANTS] = (run.path / CONSTANTS).read_bytes()
            for each in {iteration, *saved_iterations(run.path)[-1:]}:
                if not checkpoint_path(copy, each).exists():
                    content = checkpoint_path(run.path, each).read_bytes()
                    self._copies[checkpoint_path(copy, each)] = content
            place = checkpoint_path(copy, iteration) if path.is_file() else copy
            self._paths[str(typed)] = place.relative_to(self.out).as_posix()

    def kept_file(self, typed: Path) -> Path:
        """Where to read a file that the study names. The folder will have a copy."""
        if (path := self.locate(typed)).is_file() and not path.is_relative_to(self.out):
            copy = self.out / _COPIES / safe_name(str(typed))
            if path.stat().st_size <= MAX_BYTES:  # A larger one is refused when it is read.
                self._copies[copy] = path.read_bytes()
            self._paths[str(typed)] = copy.relative_to(self.out).as_posix()
        return typed if path == typed.resolve() else path

    def files(self, source: Path | Mapping[str, Any]) -> dict[Path, Content]:
        """Those that `keep` must write. A user's own file of such a name is refused."""
        text = _as_yaml(source) if isinstance(source, Mapping) else source.read_bytes()
        every = self._copies | {
            self.out / STUDY_FILE: text,
            self.out / _PRESETS: as_json(copy_of(self.presets)),
            **({self.out / _PATHS: as_json(self._paths)} if self._paths else {}),
        }
        new = {k: v for k, v in every.items() if not k.is_file() or k.read_bytes() != as_bytes(v)}
        check_replaceable(new, new if self.is_kept else ())
        return new

    def keep(self, files: Mapping[Path, Content]) -> None:
        """A study file that the user wrote in the folder is never lost to another."""
        path = self.out / STUDY_FILE
        is_theirs = STUDY_FILE not in checksums_written(self.out)
        replace_files(self.out, files, files, {path: f"{path} is yours" if is_theirs else None})


def _as_yaml(study: Mapping[str, Any]) -> str:
    """A user's objects go by their names."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {plain(key): plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple | range):
            return list(map(plain, value))
        if isinstance(value, str | int | float | None):
            return value
        return value.tolist() if hasattr(value, "tolist") else str(as_named(value))

    YAML(pure=True).dump(json.loads(json.dumps(plain(study))), text := io.StringIO())
    return text.getvalue()
