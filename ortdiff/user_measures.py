"""`--measure`: the user's own functions of the two sides' outputs."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.requirement import MEASURES, Requirement
from ortdiff.text import closest, listed
from ortdiff.user_code import error_in, run_file


@dataclass(frozen=True)
class UserMeasure:
    name: str
    function: Callable[[Mapping[str, Any], Mapping[str, Any]], Any]
    path: Path

    def __call__(self, target: Mapping[str, Any], reference: Mapping[str, Any]) -> tuple[float, set[str]]:
        """Its value, and the target's outputs that it read."""
        given = _Outputs(target)
        try:
            value = self.function(given, _Outputs(reference))
        except (Exception, SystemExit) as error:
            hint = f"; the outputs are {listed(list(target))}" * isinstance(error, KeyError)
            raise OrtdiffError(f"the measure {self.name} failed in {error_in(self.path, error)}{hint}") from error
        number = value.item() if getattr(value, "size", 0) == 1 else value
        if not isinstance(number, int | float):
            raise OrtdiffError(f"the measure {self.name} in {self.path} returned {type(value).__name__}, not a number")
        return float(number), given.read


class _Outputs(dict[str, Any]):
    """Notes what is read, and hands out copies, so that a measure cannot change what is compared."""

    get, values, items = Mapping.get, Mapping.values, Mapping.items  # type: ignore[assignment]

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        super().__init__(outputs)
        self.read: set[str] = set()

    def __iter__(self) -> Iterator[str]:  # with its own, `dict(outputs)` too goes through __getitem__
        return super().__iter__()

    def __getitem__(self, name: str) -> Any:
        if name not in self.read:
            value = super().__getitem__(name)
            self[name] = value.astype("float32") if getattr(value, "dtype", "") == "float16" else deepcopy(value)
            self.read.add(name)
        return super().__getitem__(name)


def load_measures(
    sources: Iterable[Path | Callable[..., Any]], requirements: Iterable[Requirement]
) -> tuple[UserMeasure, ...]:
    """From files and functions. Refuses a requirement that names no measure."""
    found: dict[str, UserMeasure] = {}
    for measure in (each for source in dict.fromkeys(sources) for each in _measures_in(source)):
        if measure.name in found or measure.name.lower() in MEASURES:
            raise OrtdiffError(f"{measure.path}: there is a measure {measure.name} already; give this one another name")
        try:
            inspect.signature(measure.function).bind(None, None)
        except TypeError:
            raise OrtdiffError(
                f"{measure.path}: {measure.name} must take (target, reference); start a helper's name with _"
            ) from None
        found[measure.name] = measure
    names = [*MEASURES, *found]
    for wish in requirements:
        if wish.measure not in names:
            raise OrtdiffError(
                f"require: {wish.measure!r} is not one of {', '.join(names)}, nor a function of a --measure "
                f"file{closest(wish.measure, names)}"
            )
    return tuple(found.values())


def _measures_in(source: Path | Callable[..., Any]) -> list[UserMeasure]:
    if inspect.isfunction(source):
        return [UserMeasure(source.__name__, source, Path(source.__code__.co_filename))]
    if not isinstance(source, Path):
        raise OrtdiffError(f"measure: expected a path or a plain function, not {source!r}")
    names = run_file(source, "measure")
    own = [
        UserMeasure(name, value, source)
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == names["__name__"] and not name.startswith("_")
    ]
    if not own:
        raise OrtdiffError(f"{source} defines no measure: write a function name(target, reference)")
    return own
