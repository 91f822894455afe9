"""Adapters that some tests need."""

import os
from functools import cache

import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings

_HINT = "install micromamba and run scripts/check, which then fetches conda-forge's mesa-lavapipe and tests on it"


def unavailable(reason):
    """Skips the test, except in CI, which is meant to have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_f16_runtime():
    """The name of a runtime target that computes in float16."""
    if lack := _lack_of_f16():
        unavailable(f"{lack}; {_HINT}")
    return "ort-webgpu"


@cache
def _lack_of_f16():
    try:
        with open_target("ort-webgpu", TargetSettings()) as target:
            return None if target.adapter.has_f16 else f"no adapter has shader-f16 ({target.description})"
    except OrtdiffError as error:
        return str(error)
