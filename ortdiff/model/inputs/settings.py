"""Read the JSON files that configure a model's tokenizer, preprocessor and decoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import find, missing
from ortdiff.model.inputs.sources import read_json
from ortdiff.model.weights import refuse_lfs_pointer

Settings: TypeAlias = dict[str, Any]


def read_settings(model: Path | None, name: str) -> Settings:
    """Without the keys that are null; empty if the model has no such file."""
    path = find(model, name)
    if path is None:
        return {}
    try:
        refuse_lfs_pointer(path)
        settings = read_json(path)
    except OSError as error:
        raise OrtdiffError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(settings, dict):
        raise OrtdiffError(f"{path} should hold a JSON object")
    return {key: value for key, value in settings.items() if value is not None}


@contextmanager
def preprocessor(model: Path | None, part: str, option: str) -> Iterator[Settings]:
    """For the code that follows these settings. Newer exports keep them as one part of processor_config.json."""
    settings = read_settings(model, "preprocessor_config.json") or read_settings(model, "processor_config.json").get(
        part
    )
    if not settings:
        raise missing(model, "preprocessor_config.json", option)
    try:
        yield settings
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise OrtdiffError(f"{option} cannot follow the preprocessor_config.json of {model}: {problem}") from error
