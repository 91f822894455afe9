"""The recorder inside a Python program, which Python imports from PYTHONPATH as it starts.

The program's interpreter may be older than ours and lack ortdiff, so this uses only what ONNX Runtime needs itself.
../messages.py has the format of what it sends.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import json
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

ORDERS = "ORTDIFF_RECORDER"  # the variable that says where to send, and how many runs
FORMAT = 1
LEVELS = {0: "disabled", 1: "basic", 2: "extended", 3: "layout"}
ONE_THREAD_UP_TO = 8192  # elements of a dot product; beyond it BLAS wakes threads that compete with the runtime's

np: Any = None  # numpy, once the program has imported ONNX Runtime
orders: dict[str, Any] = {}
added: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()  # to options and to bindings


def send(header: dict[str, Any], parts: Sequence[tuple[dict[str, Any], Any]] = ()) -> None:
    """Returns once the message is safe, so that the program may then delete the model's file, or crash."""
    import socket

    described = [{**part, "bytes": len(data)} for part, data in parts]
    text = json.dumps({"format": FORMAT, **header, "parts": described}, default=str).encode()
    with socket.create_connection(("127.0.0.1", orders["port"])) as connection:
        connection.sendall(orders["token"].encode() + len(text).to_bytes(8, "little") + text)
        for _, data in parts:
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


@contextmanager
def quietly(what: str) -> Iterator[None]:
    """Whatever goes wrong in the recorder stays out of the program."""
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            send({"kind": "problem", "text": f"{what} was not recorded: {error}"})


class Runs:
    """Of one session. Those are sent that ../choice.py may keep; the others cost a look for a new shape and a NaN."""

    def __init__(self, session: Any, identity: str) -> None:
        self._identity, self._most = identity, orders["runs"]
        self._types = {each.name: each.type for each in session.get_inputs()}
        self._outputs = [each.name for each in session.get_outputs()]
        self._numbers = itertools.count(1)
        self._shapes: set[object] = set()
        self._latest: object = None
        self._largest = 0
        self._had_nan = self._had_error = False

    def watch(self, feeds: Mapping[str, Any], names: Any, run: Callable[[], Any], read: Any = None) -> Any:
        """`read` gives the outputs of a run that does not return them; it may have written over its inputs."""
        number, before = next(self._numbers), None
        try:
            shape = [value.shape for value in feeds.values()]
        except AttributeError:
            shape = []
        if number <= self._most or shape != self._latest or not shape or not isinstance(shape[0], tuple):
            self._latest = shape
            with quietly("A run"):
                before = self._parts("input", feeds) if self._is_telling(number, feeds) else None
        try:
            result = run()
        except Exception as error:
            if not self._had_error:
                self._had_error = True
                with quietly("A run that failed"):
                    self._send(number, before or self._parts("input", feeds), str(error))
            raise
        if before is not None or (not self._had_nan and has_nan(read(False) if read else result)):
            self.finish(number, before, feeds, names, read(True) if read else result)
        return result

    def finish(self, number: int, before: Any, feeds: Mapping[str, Any], names: Any, values: Sequence[Any]) -> None:
        with quietly("A run"):
            self._had_nan |= has_nan(values)
            outputs = dict(zip(names or self._outputs, values))  # noqa: B905
            self._send(number, (before or self._parts("input", feeds)) + self._parts("output", outputs))

    def _is_telling(self, number: int, feeds: Mapping[str, Any]) -> bool:
        shapes = tuple(sorted((name, shape_of(value)) for name, value in feeds.items()))
        size = sum(math.prod(shape) for _, shape in shapes)
        is_new = len(self._shapes) < self._most and shapes not in self._shapes
        if number > self._most and not is_new and size <= 2 * self._largest:
            return False
        if is_new:
            self._shapes.add(shapes)
        self._largest = max(self._largest, size)
        return True

    def _send(self, number: int, parts: list[Any], error: str | None = None) -> None:
        send({"kind": "run", "session": self._identity, "number": number, "error": error}, parts)

    def _parts(self, role: str, values: Mapping[str, Any]) -> list[Any]:
        parts = []
        for name, value in values.items():
            described = {"role": role, "name": name}
            if role == "output" and isinstance(value, (list, dict)):
                continue  # only tensors are judged
            if "seq(" in self._types.get(name, "") and role == "input":
                parts += [({**described, "sequence": True}, b""), *(part_of(described, item) for item in value)]
            elif value is not None:
                parts.append(part_of(described, value))
        return parts


def shape_of(value: Any) -> tuple[int, ...]:
    if not hasattr(value, "shape"):
        return (len(value), *shape_of(value[0])) if isinstance(value, (list, tuple)) and value else ()
    return tuple(value.shape() if callable(value.shape) else value.shape)  # an OrtValue's is a method


def part_of(described: dict[str, Any], value: Any) -> tuple[dict[str, Any], bytes]:
    if isinstance(value, Exception):
        raise value
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    described = {**described, "type": array.dtype.name, "dims": array.shape}
    if array.dtype.kind in "OSU":
        strings = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        return {**described, "type": "string", "strings": strings}, b""
    return described, array.tobytes()


def has_nan(values: Sequence[Any]) -> bool:
    for value in values:
        if not isinstance(value, np.ndarray):
            if not (hasattr(value, "is_tensor") and value.is_tensor() and value.device_name() == "cpu"):
                continue
            value = value.numpy() if "float" in value.data_type() and "bfloat" not in value.data_type() else np.zeros(0)
        kind = value.dtype.char
        if kind in "fd":
            found = np.vdot(value, value) if value.size <= ONE_THREAD_UP_TO else value.max()
            if found != found:
                return True
        elif kind == "e" and (value.view(np.uint16) & 0x7FFF).max(initial=0) > 0x7C00:
            return True
    return False


def announce(session: Any, model: Any, options: Any, error: str | None, version: str) -> None:
    with quietly("A session"):
        own = added.get(options, {}) if options is not None else {}
        if own.get("weights"):
            raise ValueError("some of its weights are added in memory")
        provider = "CPUExecutionProvider" if error else session.get_providers()[0]
        path = None if isinstance(model, bytes) else os.path.abspath(model)
        entries = dict(own.get("entries", {}))
        folder = entries.pop("session.model_external_initializers_file_folder_path", ".")
        header = {
            "kind": "session", "session": os.urandom(8).hex(), "name": os.path.basename(path or ""), "error": error,
            "runtime": {"name": "onnxruntime", "version": version, "provider": provider},
            "optimization": LEVELS.get(int(options.graph_optimization_level)) if options is not None else None,
            "provider_options": {**session.get_provider_options().get(provider, {}), **own.get("provider_options", {})}
            if provider == "WebGpuExecutionProvider" else {},
            "free_dimensions": own.get("free_dimensions", {}), "entries": entries,
            "path": path, "folder": os.path.dirname(path) if path else os.path.abspath(folder),
        }  # fmt: skip
        send(header, [] if path else [({"role": "model", "name": ""}, model)])
        if not error:
            watched[session] = Runs(session, str(header["session"]))


watched: weakref.WeakKeyDictionary[Any, Runs] = weakref.WeakKeyDictionary()


def around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method, if this release has it, by a function that is given the original first."""

    def replace(function: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):
            method = functools.wraps(original)(lambda *values, **named: function(original, *values, **named))
            setattr(owner, name, method)

    return replace


def noting(owner: type, name: str, note: Callable[..., object]) -> None:
    """ONNX Runtime does not give back what has been added to options or bound."""

    @around(owner, name)
    def method(original: Any, self: Any, *values: Any, **named: Any) -> Any:
        result = original(self, *values, **named)
        with quietly(f"A call of {name}"):
            note(added.setdefault(self, {}), *values, **named)
        return result


def at_pointer(device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int) -> Any:
    import ctypes

    if device_type != "cpu" or isinstance(element_type, int):
        return ValueError(f"an input is bound as a pointer into the memory of {device_type}")
    size = math.prod(shape) * np.dtype(element_type).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(buffer_ptr), element_type).reshape(tuple(shape))


def watch_settings(ort: Any) -> None:
    def under(key: str) -> Callable[..., object]:
        return lambda own, name, value: own.setdefault(key, {}).update({name: value})

    def bind(own: dict[str, Any], name: str, *values: Any, **named: Any) -> None:
        given = [*values, *named.values()]
        under("inputs")(own, name, given[0] if len(given) == 1 else at_pointer(*values, **named))

    noting(ort.SessionOptions, "add_session_config_entry", under("entries"))
    noting(ort.SessionOptions, "add_free_dimension_override_by_name", under("free_dimensions"))
    for name in ("add_provider", "add_provider_for_devices"):
        noting(ort.SessionOptions, name, lambda own, _, options: own.update(provider_options=options))
    for name in ("add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory"):
        noting(ort.SessionOptions, name, lambda own, *_: own.update(weights=True))
    for name in ("bind_cpu_input", "bind_ortvalue_input", "bind_input"):
        noting(ort.IOBinding, name, bind)
    for name in ("bind_output", "bind_ortvalue_output"):
        noting(ort.IOBinding, name, lambda own, name, *_, **__: under("outputs")(own, name, None))
    noting(ort.IOBinding, "clear_binding_inputs", lambda own: own.pop("inputs", None))
    noting(ort.IOBinding, "clear_binding_outputs", lambda own: own.pop("outputs", None))


def watch_sessions(ort: Any) -> None:
    @around(ort.InferenceSession, "__init__")
    def create(
        original: Any, self: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **named: Any
    ) -> None:
        try:
            original(self, path_or_bytes, sess_options, *rest, **named)
        except Exception as error:
            announce(self, path_or_bytes, sess_options, str(error), ort.__version__)
            raise
        announce(self, path_or_bytes, sess_options, None, ort.__version__)

    plain = ort.InferenceSession.run

    @functools.wraps(plain)  # without `around`, whose cost a small model would feel
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        if (runs := watched.get(self)) is None:
            return plain(self, output_names, input_feed, run_options)
        return runs.watch(input_feed, output_names, lambda: plain(self, output_names, input_feed, run_options))

    ort.InferenceSession.run = run

    @around(ort.InferenceSession, "run_with_ort_values")
    def with_values(
        original: Any, self: Any, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        call = functools.partial(original, self, output_names, input_dict_ort_values, run_options)
        return watched[self].watch(input_dict_ort_values, output_names, call) if self in watched else call()

    @around(ort.InferenceSession, "run_with_iobinding")
    def with_binding(original: Any, self: Any, iobinding: Any, run_options: Any = None) -> Any:
        def read(from_any_device: bool) -> Any:
            with suppress(Exception):
                return iobinding.copy_outputs_to_cpu() if from_any_device else iobinding.get_outputs()
            return []

        call, own = functools.partial(original, self, iobinding, run_options), added.get(iobinding, {})
        if self not in watched:
            return call()
        return watched[self].watch(own.get("inputs", {}), list(own.get("outputs", ())), call, read)

    @around(ort.InferenceSession, "run_async")
    def later(original: Any, self: Any, output_names: Any, input_feed: Any, *rest: Any, **named: Any) -> Any:
        call = functools.partial(original, self, output_names, input_feed, *rest, **named)
        return watched[self].watch(input_feed, output_names, call, lambda _: ()) if self in watched else call()


class Finder:
    """Waits for the program to import ONNX Runtime."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "onnxruntime":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_install(module: Any) -> None:
                load(module)
                install(module)

            spec.loader.exec_module = load_and_install
        return spec


def install(ort: Any) -> None:
    global np
    with quietly("ONNX Runtime"):
        if np is None:
            np = importlib.import_module("numpy")
            watch_settings(ort)
            watch_sessions(ort)


def start() -> None:
    orders.update(json.loads(os.environ[ORDERS]))
    sys.meta_path.insert(0, Finder())
    # This file hides the sitecustomize that the program would have had.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = own


if __name__ == "sitecustomize" and ORDERS in os.environ:
    start()
