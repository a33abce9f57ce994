"""`make stub`: write maml_analysis/__init__.pyi, from which an editor completes every setting."""

import inspect
import re
import textwrap
from pathlib import Path

import maml_analysis as ma

STUB = Path(ma.__file__).with_suffix(".pyi")
HEADER = """# Written by `make stub`, from the settings. Do not edit.
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pandas import DataFrame

from maml_analysis.learning.module import PolicyModule
from maml_analysis.learning.recurrent.module import MemoryModule
from maml_analysis.store.run import RunFolder
"""


def _annotation(annotation: object) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"(?<![\w.'])(?!os\.)(?:\w+\.)+(?=[A-Z])", "", text)


def _function(name: str) -> str:
    function = getattr(ma, name)
    signature, lines = inspect.signature(function), [f"def {name}("]
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and "    *," not in lines:
            lines.append("    *,")
        default = "" if each.default is each.empty else f" = {each.default!r}"
        lines.append(f"    {each.name}: {_annotation(each.annotation)}{default},")
    about = function.__doc__.partition("\n\nSettings.")[0]
    lines.append(f") -> {_annotation(signature.return_annotation)}:")
    return "\n".join([*lines, textwrap.indent(f'"""{about}\n"""', "    "), ""])


def stub() -> str:
    spelt_out = [name for name in ma.__all__ if "__signature__" in vars(getattr(ma, name))]
    spelt_out = [name for name in spelt_out if inspect.isfunction(getattr(ma, name))]
    imports = sorted(
        f"from {getattr(ma, name).__module__} import {name} as {name}\n"
        for name in ma.__all__
        if name not in spelt_out
    )
    names = "".join(f"    {name!r},\n" for name in ma.__all__)
    return "\n".join(
        [HEADER + "".join(imports), f"__all__ = [\n{names}]\n", *map(_function, spelt_out)]
    )


if __name__ == "__main__":
    STUB.write_text(stub())
