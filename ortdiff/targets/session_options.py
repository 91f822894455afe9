"""Read `--session-option`, and refuse what ONNX Runtime would silently ignore."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.targets.jobs import SessionOptions
from ortdiff.text import closest

CAPTURE = "enableGraphCapture"
DIMENSIONS = "freeDimensionOverrides"

_ENTRY = re.compile(rb"\0((?:session|optimization|mlas|ep)\.[\w.]*\w)(?=\0)")
# A configuration file that came with a downloaded model may set these options, so none may write or load a file.
_TOUCHES_FILES = re.compile("file|path|_dir|_root|debug|profiling|context|save_|compile|model_format")
_ELSEWHERE = {
    "graphOptimizationLevel": "--optimization",
    "session.graph_optimization_level": "--optimization",
    "executionProviders": "--target",
}


def parse_session_options(options: Mapping[str, str], provider_options: Mapping[str, str]) -> SessionOptions:
    """Graph capture is a provider option natively and a session option in JavaScript, so it may be given as either."""
    dimensions: dict[str, int] = {}
    entries = {}
    for key, text in options.items():
        if key == DIMENSIONS:
            dimensions |= {name: _size(name, size) for name, size in _pairs(text)}
        elif key.startswith(f"{DIMENSIONS}."):
            name = key.removeprefix(f"{DIMENSIONS}.")
            dimensions[name] = _size(name, text)
        elif key != CAPTURE:
            entries[_known_entry(key.removeprefix("extra."))] = {"true": "1", "false": "0"}.get(text.lower(), text)
    switches = [_switch(given[CAPTURE]) for given in (options, provider_options) if CAPTURE in given]
    return SessionOptions(dimensions, entries, any(switches))


def _pairs(text: str) -> list[tuple[str, str]]:
    """From a JSON object, or a list such as `batch:1,length:8`, which is also how Python and JavaScript write one."""
    try:
        return [(name, str(size)) for name, size in json.loads(text).items()]
    except (ValueError, AttributeError):
        items = filter(str.strip, re.split("[,\n]", text.strip().removeprefix("{").removesuffix("}")))
    matches = [re.fullmatch(r"""\s*['"]?(.+?)['"]?\s*[:=]\s*([^:=]*)""", item) for item in items]
    if not matches or not all(matches):
        raise OrtdiffError(f"session option {DIMENSIONS} takes NAME:SIZE,NAME:SIZE or a JSON object, not {text!r}")
    return [(match[1], match[2]) for match in matches if match]


def _size(name: str, text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*", text):
        raise OrtdiffError(f"session option {DIMENSIONS}: the size of {name!r} must be a whole number, not {text!r}")
    return int(text)


def _switch(text: str) -> bool:
    if text.lower() not in ("0", "1", "false", "true"):
        raise OrtdiffError(f"option {CAPTURE} takes 1 or 0, not {text!r}")
    return text.lower() in ("1", "true")


def _known_entry(key: str) -> str:
    if key in _ELSEWHERE:
        raise OrtdiffError(f"session option {key!r} is set with {_ELSEWHERE[key]}")
    if re.match(r"ep\.\w+executionprovider\.", key, re.IGNORECASE):
        raise OrtdiffError(f"session option {key!r} is set with --provider-option {key.split('.', 2)[2]}=VALUE")
    if key not in _entries():
        raise OrtdiffError(
            f"unknown session option {key!r}; there are {DIMENSIONS}, {CAPTURE} and configuration entries such as "
            f"session.disable_prepacking{closest(key, [DIMENSIONS, CAPTURE, *_entries()])}"
        )
    if _TOUCHES_FILES.search(key):
        raise OrtdiffError(f"session option {key!r} makes the runtime write or read files; leave it out")
    return key


@cache
def _entries() -> list[str]:
    """ONNX Runtime takes any key, and lists those that it reads only in its binary."""
    from onnxruntime.capi import onnxruntime_pybind11_state as library

    return sorted({key.decode() for key in _ENTRY.findall(Path(library.__file__).read_bytes())})
