"""Read the JSON files that configure a model's tokenizer, preprocessor and decoding."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import find, missing
from ortdiff.model.inputs.sources import read_json
from ortdiff.model.weights import refuse_lfs_pointer

Settings: TypeAlias = dict[str, Any]

OWN_OUTPUT = "save the preprocessor's output with np.savez and give it with --inputs"


def read_settings(model: Path | None, name: str) -> Settings:
    """Without the keys that are null, but for steps, which are then off. Empty if the model has no such file."""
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
    return {key: value for key, value in settings.items() if value is not None or key.startswith("do_")}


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


def processor_kind(
    model: Path | None, settings: Settings, option: str, known: Collection[str], by_model_type: Mapping[str, str]
) -> str:
    """Which of the `known` it is: `ViT` for a ViTImageProcessor, or for a model of that type whose file names none."""
    stated = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    if stated:
        kind = re.sub("(ImageProcessor(Fast)?|FeatureExtractor)$", "", stated)
    elif model_type := read_settings(model, "config.json").get("model_type"):
        namesakes = (name for name in known if name.lower() == re.sub("[-_]", "", model_type))
        kind, stated = by_model_type.get(model_type) or next(namesakes, ""), f"the preprocessor of {model_type}"
    else:
        raise OrtdiffError(
            f"{option} cannot tell which preprocessor {model} has: its preprocessor_config.json names no type, and "
            f"no config.json gives a model_type; add either, or {OWN_OUTPUT}"
        )
    if kind not in known:
        raise OrtdiffError(f"{option} follows the preprocessors of {', '.join(known)}, and not {stated}; {OWN_OUTPUT}")
    return kind
