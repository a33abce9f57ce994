"""What made a result: the packages' versions, and a hash of the code that learns.

They are provenance. Whether two results are the same is for `keys` to say.
"""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path

SIMULATORS = ("mujoco", "metaworld", "gymnasium")
LEARNING_CODE = "learning-code"
_SOURCES = ("learning/**/*.py", "envs/**/*.py", "assembly.py", "seeding.py")

installed_version = cache(version)  # Each look-up searches the whole import path.


def package_versions() -> dict[str, str]:
    packages = {
        name: installed_version(name) for name in ("maml-analysis", "torch", "numpy", *SIMULATORS)
    }
    return packages | {LEARNING_CODE: learning_code()}


@cache
def learning_code(package: Path = Path(__file__).parents[1]) -> str:
    """A hash of the environments and the learning. Unlike a commit's, an installed copy knows it,
    and it outlasts changes to the figures and the docs."""
    files = {p.relative_to(package).as_posix(): p for each in _SOURCES for p in package.glob(each)}
    texts = (f"{name}\0{files[name].read_text(encoding='utf-8')}\0" for name in sorted(files))
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


def resumed(versions: Mapping[str, str]) -> dict[str, str]:
    """A run that goes on under other code names each in turn. An unknown one stays so."""
    then = versions.get(LEARNING_CODE)
    if then is None or then.endswith(learning_code()):
        return dict(versions)
    return {**versions, LEARNING_CODE: f"{then}, {learning_code()}"}
