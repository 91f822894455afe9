"""Check and convert option values, which come as text from the command line, from TOML, or from Python."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.findings import KINDS
from ortdiff.gate.options import REPORTS, SORT_KEYS, Tolerance, Waiver
from ortdiff.requirement import HIGHER_IS_BETTER, MEASURES, Requirement
from ortdiff.text import closest

Converter: TypeAlias = Callable[[Any], Any]

MAX_GENERATED = 100_000

SINGULARS = {
    "dim": "dims",
    "provider_option": "provider_options",
    "session_option": "session_options",
    "tolerance": "tolerances",
    "waiver": "waivers",
}


def convert(values: Mapping[str, Any], converters: Mapping[str, Converter] | None = None) -> dict[str, Any]:
    """The values that are set, under the field names of `Options`."""
    converters = converters or OPTIONS
    converted = {}
    for spelling, value in values.items():
        key = spelling.replace("-", "_")
        key = SINGULARS.get(key, key)
        if key not in converters:
            raise OrtdiffError(f"unknown key {spelling!r}{closest(key, converters)}")
        if key in converted:
            raise OrtdiffError(f"{spelling} is set twice, in two spellings")
        try:
            if value is not None:
                converted[key] = converters[key](value)
        except OrtdiffError as error:
            raise OrtdiffError(f"{spelling}: {error}") from None
    return converted


def _of_type(kind: Any, expected: str) -> Converter:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise OrtdiffError(f"expected {expected}, not {value!r}")
        return value

    return check


_text = _of_type(str, "text")
_switch = _of_type(bool, "true or false")


def _path(value: Any) -> Path:
    if value == "":
        raise OrtdiffError("the path is empty")
    return Path(os.path.expanduser(_of_type(str | os.PathLike, "a path")(value)))


def _number(kind: type[int] | type[float], low: float = 0, high: float = math.inf) -> Converter:
    def parse(value: Any) -> float:
        try:
            number = kind(str(value))
        except ValueError:
            number = math.nan
        if not low <= number <= high or abs(number) == math.inf:
            limits = f" from {low} to {high}" if high < math.inf else f" of {low} or more" * (low > -math.inf)
            raise OrtdiffError(f"expected a {'whole ' if kind is int else ''}number{limits}, not {value!r}")
        return number

    return parse


def _choice(choices: Sequence[str]) -> Converter:
    def choose(value: Any) -> str:
        word: str = _text(value).strip().lower()
        if word not in choices:
            raise OrtdiffError(f"{value!r} is not one of {', '.join(choices)}{closest(word, choices)}")
        return word

    return choose


def _several(item: Converter) -> Converter:
    """One value stands for a list of one."""
    return lambda value: tuple(map(item, value if isinstance(value, list | tuple | set | frozenset) else [value]))


def _alternatives(item: Converter) -> Converter:
    """Each makes a run of its own, so a name that comes twice counts once."""

    def parse(value: Any) -> tuple[Any, ...]:
        if not (items := _several(item)(value)):
            raise OrtdiffError("the list is empty")
        return tuple({each if isinstance(each, str | os.PathLike) else id(each): each for each in items}.values())

    return parse


def _comma_separated(value: Any) -> list[str]:
    return [word for text in _several(_text)(value) for word in text.split(",") if word.strip()]


def _kinds(value: Any) -> Any:
    return _several(_choice(KINDS))(_comma_separated(value))


def _table(item: Converter, split: Converter) -> Converter:
    """A mapping, or KEY=VALUE texts."""

    def pair(text: str) -> tuple[str, str]:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise OrtdiffError(f"expected NAME=VALUE, not {text!r}")
        return key.strip(), value

    def parse(value: Any) -> dict[str, Any]:
        pairs = value.items() if isinstance(value, Mapping) else map(pair, split(value))
        return {key: item(entry) for key, entry in pairs}

    return parse


def split_ranges(dims: Any) -> tuple[dict[str, Any], dict[str, range]]:
    """The dimensions that have one size, and those that have a range: "LOW..HIGH", or a pair."""
    fixed, ranges = {}, {}
    for name, value in convert({"dim": dims}, {"dims": _table(lambda value: value, _comma_separated)})["dims"].items():
        ends = value.split("..") if isinstance(value, str) else value
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            fixed[name] = value
            continue
        low, high = convert({"dim": ends}, {"dims": _several(_number(int, 0, 2**31))})["dims"]
        if low == high:
            raise OrtdiffError(f"the range {name}={low}..{high} is empty: both ends are the same size")
        if low > high:
            raise OrtdiffError(f"the range {name}={low}..{high} is reversed; write {name}={high}..{low}")
        ranges[name] = range(low, high + 1)
    return fixed, ranges


def _size(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d+\.\.\d+", value):
        raise OrtdiffError(f"{value} is a range of sizes, which only `ortdiff bisect --dim` takes")
    return _number(int)(value)


def _provider_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join(map(_text, value))  # as in forceCpuNodeNames
    return str(int(value) if isinstance(value, bool) else value)


_RULE = {"node": _several(_text), "op": _several(_text)}
_rule_table = _of_type(Mapping, "a table")


def _tolerance(value: Any) -> Tolerance:
    rule = Tolerance(**convert(_rule_table(value), _RULE | {"atol": _number(float), "rtol": _number(float)}))
    if not (rule.node or rule.op) or (rule.atol is None and rule.rtol is None):
        raise OrtdiffError("each needs a node or an op, and an atol or an rtol")
    return rule


def _waiver(value: Any) -> Waiver:
    fields = convert(_rule_table(value), _RULE | {"kind": _kinds, "reason": _text})
    selectors = [fields[key] for key in ("node", "op", "kind") if key in fields]
    if not selectors or not all(selectors):  # an empty list would waive everything
        raise OrtdiffError("each needs a node, an op or a kind, and none of them may be empty")
    return Waiver(**fields)


def _requirement(value: Any, output: str = "*") -> Requirement:
    parts = re.fullmatch(r"(?:(.+):)?\s*(\w+)\s*(>=|<=|≥|≤)\s*(\S+)\s*", _text(value))
    if not parts:
        hint = "" if re.search("[<>=]", value) else "; put it in quotes, or the shell takes > for a redirection"
        raise OrtdiffError(f"expected a bound such as 'cosine>=0.999' or 'logits:kl<=0.01', not {value!r}{hint}")
    measure, at_least, output = parts[2].lower(), parts[3] in (">=", "≥"), (parts[1] or output).strip()
    if measure not in MEASURES:  # it is looked up once the files of --measure have been read
        return Requirement(parts[2], at_least, _number(float, -math.inf)(parts[4]), output)
    if at_least != (measure in HIGHER_IS_BETTER):  # such a bound could not fail a worse model
        raise OrtdiffError(f"{value!r} is the wrong way round: write {measure}{'<=' if at_least else '>='}{parts[4]}")
    return Requirement(measure, at_least, _number(float, 0, 1 if at_least else math.inf)(parts[4]), output)


def _requirements(value: Any) -> tuple[Requirement, ...]:
    """For every output, or as a table by the outputs' names."""
    by_output = value if isinstance(value, Mapping) else {"*": value}
    return tuple(_requirement(text, name) for name, texts in by_output.items() for text in _comma_separated(texts))


OPTIONS: dict[str, Converter] = {
    **dict.fromkeys(("adapter", "browser"), _text),
    **dict.fromkeys(("workaround", "fp16", "budget", "all"), _switch),
    **dict.fromkeys(("repro", "save_inputs", "baseline", *REPORTS), _path),
    **dict.fromkeys(("atol", "rtol"), _number(float)),
    **dict.fromkeys(("fail_on", "allow"), _kinds),
    **dict.fromkeys(("node", "filter", "text", "text_pair"), _several(_text)),
    "inputs": lambda value: value,  # checked where they are loaded, as are the models of `against`
    "against": _alternatives(lambda value: value),
    "target": _alternatives(_text),
    "seed": _number(int),
    "generate": _number(int, 1, MAX_GENERATED),
    "dims": _table(_size, _comma_separated),
    "arithmetic": _choice(("low", "high")),
    **dict.fromkeys(("kernels", "image", "audio"), _several(_path)),
    **dict.fromkeys(("provider_options", "session_options"), _table(_provider_value, _several(_text))),
    "optimization": _choice(("disabled", "basic", "extended", "layout", "all")),
    "serve": _number(int, 0, 65535),
    "timeout": _number(float, 0.001),
    "tolerances": _several(_tolerance),
    "require": _requirements,
    "measure": _several(lambda value: value if callable(value) else _path(value)),
    "waivers": _several(_waiver),
    "sort": _choice(SORT_KEYS),
}
