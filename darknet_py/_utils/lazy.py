"""A package's modules as attributes, each imported on first use."""

import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType


def submodules(package: str) -> Callable[[str], ModuleType]:
    """Return the `__getattr__` that lets `darknet_py.inference.writers` work after a plain `import darknet_py`."""

    def get(name: str) -> ModuleType:
        if not any(module.name == name for module in pkgutil.iter_modules(sys.modules[package].__path__)):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return get
