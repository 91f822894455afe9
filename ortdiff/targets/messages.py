"""ONNX Runtime's words, without what only its own developers need."""

import re

_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\x1b\[[\d;]*m")
_CPP_LOCATION = re.compile(
    r"\S+\.(?:cc|h):\d+ [\w:<>{}&*, ]*::~?\w+"  # file, line, return type and name
    r"\((?:[^()]|\([^()]*\))*\)(?: const)?(?:::<lambda\([^)]*\)>)?(?: \[with .*?\])? "
)


def tidy(message: str) -> str:
    """Without status codes and C++ signatures."""
    return _CPP_LOCATION.sub("", _STATUS_PREFIX.sub("", message)).strip()
