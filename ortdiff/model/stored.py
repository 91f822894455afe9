"""A model as a folder keeps it: with its inputs, and with the runtime that it is meant for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Stored:
    """The folder may be a stranger's, so its reader has checked that none of this runs code or reaches outside it."""

    name: str  # in reports
    model: Path
    inputs: Path | Sequence[Path]  # as `--inputs` takes them
    target: str | None = None
    optimization: Literal["disabled", "basic", "extended", "layout", "all"] = "all"
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session_options: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    files: Sequence[Path] = ()  # of the folder, which no report may replace
