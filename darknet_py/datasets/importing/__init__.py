"""Annotated images become a project to train on, which then follows its source.

`readers/` has one reader for each format. They list folders through `source`, and find the image that an annotation
means through `pairing`. `classes` and `splits` decide what a reading becomes, `store` writes it, and `importer` runs
these steps: for a new project, and again whenever the source has changed.
"""

from darknet_py.datasets.importing.importer import import_dataset, up_to_date
from darknet_py.datasets.importing.packing import pack_project
from darknet_py.datasets.importing.readers import Format

__all__ = ["Format", "import_dataset", "pack_project", "up_to_date"]
