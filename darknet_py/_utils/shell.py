"""Commands that we print for the user to type."""

import shlex
import subprocess
import sys
from collections.abc import Iterable


def command_line(words: Iterable[object]) -> str:
    """The words, quoted for this system's shell. Windows's cmd would take single quotes for part of a name."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([str(word) for word in words])
