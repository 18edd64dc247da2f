"""Annotated images become a project to train on, which then follows its source.

`readers/` has one reader for each format. They list folders through `source`, and find the image that an annotation
means through `pairing`. `classes` and `splits` decide what a reading becomes, and `update` writes it.
`importer` runs these steps for a new project, and `refreshing` runs them again whenever the source has changed.
"""

from darknet_py.datasets.importing.importer import import_dataset
from darknet_py.datasets.importing.packing import pack_project
from darknet_py.datasets.importing.readers import Format
from darknet_py.datasets.importing.refreshing import up_to_date

__all__ = ["Format", "import_dataset", "pack_project", "up_to_date"]
