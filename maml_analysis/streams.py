"""Output that nobody reads any more must not stop the work."""

import io
import os
import sys
from typing import Any


class _Tolerant(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def survive_closed_streams() -> None:
    """For `... | head -1` and `... 2>&-`. It also covers what a user's environment prints."""
    # A closed stream's number would go to the next file that is opened, and output with it.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    for number, name in ((1, "stdout"), (2, "stderr")):
        if (old := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            raw = io.BufferedWriter(_Tolerant(number, "w", closefd=False))
            encoding = old.encoding if old else "utf-8"
            stream = io.TextIOWrapper(raw, encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, stream)
