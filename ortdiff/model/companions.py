"""The files that are published with a model: its tokenizer, preprocessor, configuration and encoder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TypeVar

from ortdiff.errors import OrtdiffError

SETTINGS_FILES = (
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
AnyPath = TypeVar("AnyPath", bound=PurePath)


def places(model: AnyPath, name: str) -> list[AnyPath]:
    """Beside the model, or one folder up."""
    return [model.parent / name, model.parent.parent / name]


def find(model: Path | None, name: str) -> Path | None:
    if model is None:
        return None
    # Only the folder is resolved: in the hub's cache each file is a link to a blob somewhere else.
    return next(filter(Path.is_file, places(model.parent.resolve() / model.name, name)), None)


def missing(model: Path | None, name: str, option: str) -> OrtdiffError:
    if model is None:
        return OrtdiffError(f"{option} needs the {name} that lies beside the model, so give the model as a path")
    return OrtdiffError(f"{option} needs {name} beside {model} or one folder up; copy it there, or use --inputs")


def encoder_places(decoder: AnyPath) -> list[AnyPath]:
    """Where the encoder of `decoder_model_merged_fp16.onnx` may lie: in the same precision, or else in float32."""
    if "decoder" not in decoder.name:
        return []
    stem = re.sub("_with_past|_merged", "", decoder.stem).replace("decoder", "encoder")
    return [decoder.with_stem(name) for name in dict.fromkeys([stem, "encoder_model"])]


@contextmanager
def hub_extra(purpose: str) -> Iterator[None]:
    """Around the import of a library that only the `hub` extra installs."""
    try:
        yield
    except ImportError as error:
        raise OrtdiffError(f"{purpose} needs the hub extra ({error}): pip install 'ortdiff[hub]'") from error
