"""The frozen types that every layer shares."""

from typing import Literal, TypeAlias

Placement: TypeAlias = Literal["target", "cpu", "host"]
