"""The CPU reference: ONNX Runtime, unoptimised, one node at a time.

Nodes that compute the same function share a session, so a model needs about a hundred of them, and any node can be
run again on other inputs at the cost of its arithmetic alone.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
import onnx

from ortdiff.errors import CannotRun
from ortdiff.model.export import to_onnx, to_onnx_and_weights, value_info
from ortdiff.model.graph import Array, Node, Value, tensor
from ortdiff.model.halves import from_half
from ortdiff.model.limits import check_output_size
from ortdiff.model.opsets import lowered
from ortdiff.model.piece import Piece
from ortdiff.model.quantised import INTEGER_PRODUCTS, without_saturation
from ortdiff.targets.background import CORES, MadeAhead
from ortdiff.targets.gpu_only_ops import is_gpu_only, run_gpu_only
from ortdiff.targets.packaging import package
from ortdiff.targets.sessions import THREADED_FROM_ELEMENTS, open_session, session_options

_Runner: TypeAlias = Callable[[dict[str, Value]], Sequence[Value]]

# These rearrange constant weights when the session opens, which changes their order of summation. Their weights stay
# initializers so that the reference equals a plain unoptimised run bit for bit.
_PREPACKING = re.compile("MatMul|Gemm|LSTM|GRU|Attention|ConvTranspose|QLinear")
_THREADED = re.compile("MatMul|Gemm|LSTM|GRU|Attention|Conv|Einsum")
_LACKS_KERNEL = re.compile("NOT_IMPLEMENTED|No Op registered|not a registered|_inlfunc_|opset|numpy", re.IGNORECASE)
_SHARED_SESSIONS = 512
_OWN_SESSION_BYTES = 112 << 20  # the slices that the walk runs ahead, so that a replay finds its session
_AHEAD_BYTES = 32 << 20
_LARGE_WEIGHT_BYTES = 1 << 19
_MOST_THREADS = 6  # each session starts its own, and the target and the judge need cores too


class _Own(NamedTuple):
    """A session that holds one node's weights."""

    key: object
    runner: _Runner
    size: int


class Reference:
    def __init__(
        self, opsets: Mapping[str, int], constants: Mapping[str, Array] | None = None, *, widen: bool = True
    ) -> None:
        """With `widen` it is as exact as it can be: float32 for float16, and no reduced accuracy level."""
        self._opsets, self._constants, self._widen = opsets, constants or {}, widen
        self._lock = threading.Lock()  # of the two caches; sessions open and run outside it
        self._shared: OrderedDict[object, _Runner] = OrderedDict()
        self._own: OrderedDict[int, _Own] = OrderedDict()
        self._ahead: MadeAhead[_Own] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process, which opens its own sessions."""
        return partial(Reference, widen=self._widen), (self._opsets, self._constants)

    def expect(self, nodes: Sequence[Node]) -> None:
        """These will run, in this order. Rearranging a large weight takes longer than using it, and can start now."""
        if CORES > 2:  # the target keeps a second one busy
            self._ahead = MadeAhead(self._orders(nodes), _AHEAD_BYTES)

    def run(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """One value for each of the node's outputs, None for an omitted one."""
        check_output_size(node, inputs)
        node, inputs = without_saturation(node, inputs)
        feeds, bound = self._split(node, inputs)
        picks = self._widen and node.op == "Gather" and not node.domain  # a few rows of a table: widen just those
        if self._widen and not picks:
            feeds = {name: widened(value) for name, value in feeds.items()}
        try:
            if is_gpu_only(node):
                return run_gpu_only(node, [*map(widened, inputs)] if self._widen else inputs, self.run)[
                    : len(node.outputs)
                ]
            results = iter(self._runner(node, feeds, bound)(feeds))
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise CannotRun(f"the CPU cannot run node {node.name!r} ({node.op}): {error}") from error
        outputs = [next(results) if name else None for name in node.outputs]
        return [widened(value) for value in outputs] if picks else outputs

    def _orders(self, nodes: Sequence[Node]) -> Iterator[tuple[int, int, Callable[[], _Own]]]:
        """For the nodes that multiply one float32 input by large weights, and have no session yet."""
        for node in nodes:
            if node.index in self._own or not _PREPACKING.search(node.op) or node.op in INTEGER_PRODUCTS:
                continue
            weights = node.inputs[1:]
            if all(name in self._constants for name in filter(None, weights)):
                feeds, bound = self._split(node, [np.empty(0, np.float32), *map(self._constants.get, weights)])
                if (size := _size(bound)) >= _LARGE_WEIGHT_BYTES:
                    yield node.index, size, partial(self._open_own, node, feeds, bound)

    def _split(self, node: Node, inputs: Sequence[Value]) -> tuple[dict[str, Value], dict[str, Array]]:
        """What is fed, and what is bound into the session."""
        feeds: dict[str, Value] = {}
        bound: dict[str, Array] = {}
        for position, (name, value) in enumerate(zip(node.inputs, inputs, strict=True)):
            if isinstance(value, np.ndarray) and name and self._stays_initializer(node, position, value):
                bound[f"in{position}"] = value
            elif name:
                feeds[f"in{position}"] = value
        return feeds, bound

    def _stays_initializer(self, node: Node, position: int, value: Array) -> bool:
        if self._widen and value.dtype == np.float16 and node.op in ("MatMul", "Gemm"):
            return False  # no plain run computes this, so there is none to equal
        if node.op == "MatMulNBits" and position == 5:
            return True  # ONNX Runtime refuses a bias whose shape it is not told
        is_weight = position > 0 and self._constants.get(node.inputs[position]) is value
        return bool(is_weight and _PREPACKING.search(node.op)) or is_exotic(value)

    def _runner(self, node: Node, feeds: dict[str, Value], bound: dict[str, Array]) -> _Runner:
        key = _key(node, feeds, bound)
        if bound:
            return self._own_runner(node, key, feeds, bound)
        if (runner := self._shared.get(key)) is None:
            runner = self._open(node, feeds, bound)
            with self._lock:
                self._shared[key] = runner
                if len(self._shared) > _SHARED_SESSIONS:
                    self._shared.popitem(last=False)
        return runner

    def _own_runner(self, node: Node, key: object, feeds: dict[str, Value], bound: dict[str, Array]) -> _Runner:
        if (known := self._own.get(node.index)) and known.key == key:
            return known.runner
        own = self._ahead.take(node.index) if self._ahead else None
        if not own or own.key != key:
            own = self._open_own(node, feeds, bound)
        constant = {id(self._constants.get(name)) for name in node.inputs}
        if all(id(value) in constant for value in bound.values()):  # only a constant's id is never used again
            with self._lock:
                self._own[node.index] = own
                sizes = [each.size for each in self._own.values()]
                while sum(sizes[:-1]) > _OWN_SESSION_BYTES:  # however large the newest, it pushes out no other
                    del sizes[0]
                    self._own.popitem(last=False)
        return own.runner

    def _open_own(self, node: Node, feeds: dict[str, Value], bound: dict[str, Array]) -> _Own:
        weights = {name: widened(array) for name, array in bound.items()} if self._widen else bound
        return _Own(_key(node, feeds, bound), self._open(node, feeds, weights), _size(bound) + (1 << 18))

    def _open(self, node: Node, feeds: dict[str, Value], bound: dict[str, Array]) -> _Runner:
        piece = _alone(exact_node(node) if self._widen else node, feeds, bound, self._opsets)
        try:
            is_threaded = _is_large(feeds, bound) or bool(_THREADED.search(node.op) and not bound)
            return _onnxruntime(piece, feeds, threaded=is_threaded)
        except Exception as error:
            if not onnx.defs.has(node.op, node.domain) or not _LACKS_KERNEL.search(str(error)):
                raise
        return _onnx_evaluator(piece, feeds)


def _key(node: Node, feeds: dict[str, Value], bound: dict[str, Array]) -> object:
    """The same for two runs that one session can do."""
    types = [(name, _type_key(value)) for name, value in feeds.items()]
    return node.signature, _is_large(feeds, bound), *types, *map(id, bound.values())


def _is_large(feeds: dict[str, Value], bound: dict[str, Array]) -> bool:
    has_large_feed = any(getattr(value, "size", 0) >= THREADED_FROM_ELEMENTS for value in feeds.values())
    return has_large_feed or _size(bound) >= _LARGE_WEIGHT_BYTES


def _size(weights: dict[str, Array]) -> int:
    return sum(array.nbytes for array in weights.values())


def run_by_the_book(node: Node, inputs: Sequence[Value], opsets: Mapping[str, int]) -> list[Value] | None:
    """The node in float64 by ONNX's own Python implementation, or None where that cannot be had or trusted."""
    if node.domain or _evaluator_is_wrong(node):
        return None
    feeds = {f"in{position}": value for position, value in enumerate(inputs) if node.inputs[position]}
    if "Quantize" not in node.op and node.op not in ("Resize", "CastLike"):  # their definitions depend on the type
        feeds = {name: _as_float64(value) for name, value in feeds.items()}
    if node.op == "STFT" and np.ndim(signal := tensor(feeds["in0"])) == 2:  # as torch exports it; the runtime takes it
        feeds["in0"] = signal[..., None]
    try:
        results = iter(_onnx_evaluator(_alone(exact_node(node), feeds, {}, opsets), feeds)(feeds))
        return [next(results) if name else None for name in node.outputs]
    except Exception:  # it fails in many ways on valid nodes
        return None


@overload
def widened(value: Array) -> Array: ...
@overload
def widened(value: Value) -> Value: ...
def widened(value: Value) -> Value:
    if isinstance(value, list):
        return [widened(item) for item in value]
    return None if value is None else from_half(value)


def _evaluator_is_wrong(node: Node) -> bool:
    return bool(
        (node.op in ("Softmax", "LogSoftmax", "Hardmax") and node.opset < 13)
        or (node.op == "ConvTranspose" and node.attributes.get("group", 1) > 1)
        or (node.op.endswith("Pool") and node.attributes.get("ceil_mode"))
        or (node.op == "MaxPool" and node.attributes.get("auto_pad") == "SAME_LOWER")
    )


def _alone(node: Node, feeds: dict[str, Value], bound: dict[str, Array], opsets: Mapping[str, int]) -> Piece:
    inputs = tuple(name and f"in{position}" for position, name in enumerate(node.inputs))
    outputs = tuple(name and f"out{position}" for position, name in enumerate(node.outputs))
    plain = replace(node, name=node.op, inputs=inputs, outputs=outputs)
    declared = {name: value_info(name, value, shaped=False) for name, value in feeds.items()}
    imports = {"": opsets.get("", node.opset), node.domain: node.opset}
    return Piece([plain], list(feeds), bound, plain.writes, imports, as_shipped=True, declared=declared)


def _onnxruntime(piece: Piece, feeds: dict[str, Value], *, threaded: bool) -> _Runner:
    options = session_options()
    options.intra_op_num_threads = min(_MOST_THREADS, CORES) if threaded else 1
    try:
        session = open_session(package(*to_onnx_and_weights(piece, feeds)), options, ["CPUExecutionProvider"])
    except Exception as error:
        limit = re.search(r"ai\.onnx is till opset (\d+)", str(error))
        if not limit or (older := lowered(piece, int(limit[1]), same_text=True)) is piece:
            raise
        return _onnxruntime(older, feeds, threaded=threaded)
    if any(re.search("int[24]|float[48]|bfloat", output.type) for output in session.get_outputs()):
        raise TypeError("ONNX Runtime cannot hand this type to numpy")
    names = list(piece.wanted)
    return lambda values: session.run(names, values)


def _onnx_evaluator(piece: Piece, feeds: dict[str, Value]) -> _Runner:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(to_onnx(piece, feeds))

    def run(values: dict[str, Value]) -> list[Value]:
        with np.errstate(all="ignore"):
            results: Any = evaluator.run(None, values)
        return [
            np.array(value, order="C") if isinstance(value, np.ndarray | np.generic) else value for value in results
        ]

    return run


def exact_node(node: Node) -> Node:
    attributes = []
    for attribute in node.attribute_protos:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == onnx.TensorProto.FLOAT16:
            attributes.append(onnx.helper.make_attribute(attribute.name, onnx.TensorProto.FLOAT))
        elif attribute.t.data_type == onnx.TensorProto.FLOAT16:
            wide = onnx.numpy_helper.from_array(widened(node.attributes[attribute.name]))
            attributes.append(onnx.helper.make_attribute(attribute.name, wide))
        elif attribute.name != "accuracy_level":
            attributes.append(attribute)
    return replace(node, attribute_protos=tuple(attributes))


def _as_float64(value: Value) -> Value:
    return value.astype(np.float64) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def is_exotic(value: Value) -> bool:
    """Types such as int4, which ONNX Runtime reads from a file but not from numpy."""
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2


def _type_key(value: Value) -> object:
    if isinstance(value, list):
        return "sequence", value[0].dtype if value else None
    return None if value is None else value.dtype.str
