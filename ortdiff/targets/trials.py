"""What a runtime loads, found out with tiny models, since old releases give no reason for a refusal."""

import re
from collections.abc import Callable

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.export import to_onnx
from ortdiff.model.graph import Model, Node
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Refusal
from ortdiff.targets.jobs import Job, Reply
from ortdiff.targets.messages import tells_of_exhaustion, tidy

# Every supported release takes these, so most models need no trial.
SURE_IR_VERSION = 9
SURE_OPSETS = {"": 19, "ai.onnx.ml": 3, "com.microsoft": 1}


def idle_model(opset: int = 13, dtype: type = np.float32) -> onnx.ModelProto:
    """The smallest model that makes a runtime open its device."""
    node = Node(0, "idle", "Neg", "", opset, ("x",), ("y",))
    return to_onnx(Piece([node], ["x"], {}, ["y"], {"": opset}), {"x": np.zeros(1, dtype)})


class Trials:
    def __init__(self, execute: Callable[[Job], Reply]) -> None:
        self._execute = execute
        self._answers: dict[bytes, str | None] = {}

    def refusals(self, model: Model) -> list[Refusal]:
        stated = model.stated
        found = [self.of_ir_version(stated.ir_version)] if stated.ir_version is not None else []
        found += [self.of_opset(version, domain) for domain, version in stated.opsets.items()]
        found += [self.of_repeated_name(name) for name in stated.repeated_names[:1]]
        return [refusal for refusal in found if refusal]

    def of_ir_version(self, version: int) -> Refusal | None:
        def ask(version: int) -> str | None:
            model = idle_model()
            model.ClearField("ir_version")
            model.MergeFrom(onnx.ModelProto(ir_version=version or None))
            return self._objection(model)

        if 3 <= version <= SURE_IR_VERSION or not (reason := ask(version)):
            return None
        highest = _highest(ask, SURE_IR_VERSION, version, reason) if version > SURE_IR_VERSION else None
        return Refusal("ir-version", reason, version, highest)

    def of_opset(self, version: int, domain: str = "") -> Refusal | None:
        def ask(version: int) -> str | None:
            model = idle_model()
            model.opset_import.add(domain=domain, version=version)
            del model.opset_import[: 0 if domain else 1]
            return self._objection(model)

        sure = SURE_OPSETS.get(domain, 1)
        if version <= sure or not (reason := ask(version)):
            return None
        return Refusal("opset", reason, version, _highest(ask, sure, version, reason), domain)

    def of_repeated_name(self, name: str) -> Refusal | None:
        model = idle_model()
        model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["z"], name))
        model.graph.node[0].name, model.graph.output[0].name = name, "z"
        reason = self._objection(model)
        return Refusal("node-names", reason, name=name) if reason else None

    def _objection(self, model: onnx.ModelProto) -> str | None:
        key = model.SerializeToString()
        if key not in self._answers:
            reply = self._execute(Job(model, as_shipped=True))
            if _is_mishap(reply) and _is_mishap(reply := self._execute(Job(model, as_shipped=True))):
                raise OrtdiffError(f"the runtime fails even on a model of one node: {tidy(reply.error or '')}")
            self._answers[key] = None if reply.loaded else tidy(reply.error or "") or "it gives no reason"
        return self._answers[key]


def _is_mishap(reply: Reply) -> bool:
    """A crash or a lack of memory says nothing about the model."""
    return bool(reply.error and (reply.loaded or tells_of_exhaustion(reply.error)))


def _highest(ask: Callable[[int], str | None], taken: int, refused: int, reason: str) -> int:
    """A refusal can cost a browser a restart, so the limit that the runtime names is only confirmed."""
    named = re.search(r"(?:max supported IR version:|is till opset) (\d+)", reason)
    if named and int(named[1]) < refused and not ask(int(named[1])):
        return int(named[1])
    return next((version for version in range(taken + 1, refused) if ask(version)), refused) - 1
