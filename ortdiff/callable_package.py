"""A package that shares its name with a function of the API, as `ortdiff.hunt` does.

Importing the package binds that name to it, so the package itself must do the function's work.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


def call_as(package: str, home: str) -> None:
    """Calling the package then calls the function of the same name in `ortdiff.{home}`."""

    class CallablePackage(ModuleType):
        @property
        def __wrapped__(self) -> Any:  # where `inspect.signature` looks
            return getattr(importlib.import_module(f"ortdiff.{home}"), package.rpartition(".")[2])

        def __call__(self, *arguments: Any, **options: Any) -> Any:
            return self.__wrapped__(*arguments, **options)

    sys.modules[package].__class__ = CallablePackage
