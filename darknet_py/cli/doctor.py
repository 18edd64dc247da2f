"""`doctor`."""

import logging
import sys

import click

from darknet_py.cli.options import command
from darknet_py.notices import log


@command("doctor")
def doctor() -> None:
    """Check this machine: versions, devices, and the engine and precision that would be used.

    Each problem comes with its remedy, and makes the exit status 1.
    """
    from darknet_py.doctor import diagnose

    log.setLevel(logging.WARNING)  # the models that the checks load are of no interest
    diagnosis = diagnose()
    click.echo(diagnosis)
    if diagnosis.problems:
        sys.exit(1)
