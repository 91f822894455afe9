"""ONNX Runtime's words, without what only its own developers need."""

import re

_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\x1b\[[\d;]*m")
_FILE_AND_LINE = r"\S+\.(?:cc|cpp|cu|h):\d+ "
_CPP_LOCATION = re.compile(
    # GCC and Clang give the function's whole signature.
    rf"{_FILE_AND_LINE}[\w:<>{{}}&*, ]*::~?\w+"
    r"\((?:[^()]|\([^()]*\))*\)(?: const)?(?:::<lambda\([^)]*\)>)?(?: \[(?:with )?\w+ = .*?\])? "
    # MSVC gives its name alone, and so do the others where a status is passed on.
    rf"|{_FILE_AND_LINE}(?:(?:[\w~]|::|<[^<>]*(?:<[^<>]*>[^<>]*)*>|`anonymous.namespace'|(?<=operator) ?\(\))+ )?"
    # Dawn ends with a trace.
    r"|\s+at \w+ \(\S+\.(?:cpp|mm):\d+\)"
)
_EXHAUSTION = re.compile(
    r"out.?of.?(\w+.)?memory|not enough memory|bad.alloc|MemoryError|(failed to|cannot|could not) allocate"
    r"|allocation failed|crashed \((Killed|Terminated)",
    re.IGNORECASE,
)


def tidy(message: str) -> str:
    """Without status codes and C++ signatures."""
    return _CPP_LOCATION.sub("", _STATUS_PREFIX.sub("", message)).strip()


def tells_of_exhaustion(message: str) -> bool:
    return bool(_EXHAUSTION.search(message))
