"""Which function computes which op."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.text import closest
from ortdiff.user_code import run_file
from ortdiff.webgpu import ops

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., Any]
    domain: str
    name: str
    since: int
    host: Collection[str]
    fold: Callable[..., Any] | None
    view: bool
    native_half: bool
    half_sums: bool

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def positional(self) -> list[str]:
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [name for name, parameter in self.parameters.items() if parameter.kind in kinds]

    @cached_property
    def host_positions(self) -> list[int]:
        return [self.positional.index(name) for name in self.host]

    @cached_property
    def takes_any_inputs(self) -> bool:
        return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self.parameters.values())

    @cached_property
    def takes_any_attributes(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())


class Registry:
    def __init__(self) -> None:
        self.kernels: dict[tuple[str, str], list[Kernel]] = {}  # by domain and op, the newest first
        self.files: dict[Path, list[Kernel]] = {}  # those that each of the user's files registered

    def __iter__(self) -> Iterator[Kernel]:
        return (kernel for versions in self.kernels.values() for kernel in versions)

    def add(self, kernel: Kernel) -> None:
        key = kernel.domain, kernel.name
        self.kernels[key] = sorted([kernel, *self.kernels.get(key, [])], key=lambda version: -version.since)

    def find(self, domain: str, name: str, opset: int) -> Kernel | None:
        for kernel in self.kernels.get((domain, name), ()):
            if kernel.since <= opset:
                return kernel
        return None


_built_in = Registry()
_loading: ContextVar[Registry] = ContextVar("ortdiff.webgpu.registry")


def op(
    name: str,
    *,
    domain: str = "",
    since: int = 1,
    host: Collection[str] = (),
    fold: Callable[..., Any] | None = None,
    view: bool = False,
    native_half: bool = False,
    half_sums: bool = False,
) -> Callable[[Function], Function]:
    """Register a function as the kernel of an op, from opset `since` until that of the next kernel.

    Inputs arrive in order, None for an omitted one, and attributes as keywords. A node with an attribute that the
    function does not name is refused. The keywords `outputs` and `opset` get the node's number of outputs and opset.

    host: the inputs that arrive as numpy arrays, such as shapes and axes.
    fold: the same op in numpy, for integers and bools that come from shapes and constants alone.
    view: the op computes nothing, and only relabels or repackages its inputs.
    native_half: its `elementwise` code is also valid for WGSL's f16.
    half_sums: under --arithmetic, the products, reductions and scans that it calls accumulate float16 in float16.
    """
    if not isinstance(name, str):
        raise TypeError('write the op\'s name after @op, as in @op("Tanh")')

    def register(function: Function) -> Function:
        kernel = Kernel(
            function, "" if domain == "ai.onnx" else domain, name, since, host, fold, view, native_half, half_sums
        )
        if unknown := [parameter for parameter in host if parameter not in kernel.positional]:
            raise TypeError(f"host={host!r} names {unknown[0]!r}, which is no input of the kernel for {name}")
        _loading.get(_built_in).add(kernel)
        return function

    return register


@cache
def built_in_kernels() -> Registry:
    for module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _built_in


def load_kernels(paths: Iterable[Path]) -> Registry:
    """The kernels that the user's files register."""
    built_in_kernels()  # first, so that a file which imports one does not claim it
    registry = Registry()
    token = _loading.set(registry)
    try:
        for path in dict.fromkeys(map(Path, paths)):
            before = set(registry)
            run_file(path, "kernel")
            registry.files[path] = [kernel for kernel in registry if kernel not in before]
            for kernel in registry.files[path]:
                _check_name(path, kernel.domain, kernel.name)
            if not registry.files[path]:
                raise OrtdiffError(
                    f'{path} registers no kernel: decorate a function with @op("Name") from ortdiff.webgpu'
                )
    finally:
        _loading.reset(token)
    return registry


def _check_name(path: Path, domain: str, name: str) -> None:
    """A misspelt op would never run, and the model would pass on the built-in kernel."""
    if not domain and not onnx.defs.has(name) and ("", name) not in _built_in.kernels:
        known = [schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain]
        raise OrtdiffError(f"{path}: ai.onnx has no op {name!r}, and @op was given no domain{closest(name, known)}")
