"""The command line: arguments in, text out. Commands import what they need when they run, so --help is quick."""

import io
import logging
import sys

import click

from darknet_py._utils.files import discard_output
from darknet_py.errors import DarknetError
from darknet_py.notices import log


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            click.echo(record.getMessage(), err=True)
        except OSError:
            discard_output(sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    from darknet_py.cli.root import root

    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every class name
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = _Notices()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        root(arguments, "darknet-py")
    except DarknetError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
