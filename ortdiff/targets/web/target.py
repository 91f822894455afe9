"""The web targets: onnxruntime-web, in a headless browser or in any that opens the page."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import Piece
from ortdiff.targets.admission import FORCE_CPU
from ortdiff.targets.base import Adapter, Capabilities, TargetSettings
from ortdiff.targets.jobs import Assignment, Job, Reply
from ortdiff.targets.runtime import NO_F16, RuntimeTarget
from ortdiff.targets.trials import idle_model
from ortdiff.targets.web import wire
from ortdiff.targets.web.connection import Connection, require_options_read
from ortdiff.targets.web.hosts import Host, find_browser, how_to_install, installed, may_have_gpu
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.server import PageLost
from ortdiff.targets.web.weights import Weights

_GPU_TYPES = {"UNDEFINED", "FLOAT", "FLOAT16", "INT32", "INT64", "UINT32", "UINT8", "BOOL"}
_PLACED_ON = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_PLACED_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]\s+(\S+) \((.*)\)")


class WebTarget(RuntimeTarget):
    def __init__(self, name: str, settings: TargetSettings) -> None:
        is_cpu = name.partition("@")[0] == "web-wasm"
        self.can_capture = not is_cpu
        super().__init__(name, settings)
        self.capabilities = Capabilities(takes_sequences=False, is_cpu=is_cpu)
        self._provider = "wasm" if is_cpu else "webgpu"
        if settings.serve is not None and settings.browser is not None:
            raise OrtdiffError("--browser does not apply with --serve, where you open the page yourself")
        hosts = self._hosts(find_browser(settings.browser)) if settings.serve is None else []
        self._first_choice = hosts[0] if hosts else None
        self._release = find_release(name)
        self._weights = Weights()
        self._page = self._connect(hosts)
        # A browser or an adapter that the user has named is never exchanged.
        self._may_move = bool(hosts) and not is_cpu and settings.browser is None and settings.adapter is None

    @property
    def description(self) -> str:  # type: ignore[override]
        hello, release = self._page.hello, self._release
        runtime = f"onnxruntime-web {release.version or hello['version'] + ' (local build)'}"
        parts = [release.library, runtime, hello["browser"], hello["adapter"], None if hello["f16"] else NO_F16]
        return ", ".join(filter(None, parts))

    @property
    def adapter(self) -> Adapter | None:
        hello = self._page.hello
        return None if self.capabilities.is_cpu else Adapter(hello["adapter"], hello["f16"], hello["software"])

    def has_option(self, name: str) -> bool:
        return name in self._page.hello["read"]

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {
            "provider_options": typed_options(self._provider_options()),
            "execution_provider": self._provider,
            "bundle": self._release.bundle,
            "version": self._release.version,
        }

    def notes(self) -> list[str]:
        first, host = self._first_choice, self._page.host
        gave_way = first and host and host.on_swiftshader and not first.on_swiftshader
        note = "The browser could not use this machine's GPU, and ran on SwiftShader."
        return [*([note] if gave_way else []), *super().notes()]

    def admit(self, model: Model) -> None:
        super().admit(model)
        stated = (info.type.tensor_type.elem_type for info in model.declared.values())
        if onnx.TensorProto.FLOAT16 in stated or _has_float16(model.graph.nodes, model.constants.values()):
            self._seek_f16()

    def load(self, piece: Piece, run: Job, *, fixed: bool = True, capture: bool = True) -> Reply:
        if self._may_move and _has_float16(piece.nodes, (*run.feeds.values(), *piece.constants.values())):
            self._seek_f16()
        return super().load(piece, run, fixed=fixed, capture=capture)

    def close(self) -> None:
        self._page.close()

    def _hosts(self, executable: str) -> list[Host]:
        """The best first."""
        best = Host(executable)
        if best.engine == "Firefox":
            return [best]
        software = Host(executable, on_swiftshader=True)
        wants_software = self.capabilities.is_cpu or "swiftshader" in (self.settings.adapter or "").lower()
        return [best, software] if may_have_gpu() and not wants_software else [software]

    def _connect(self, hosts: list[Host]) -> Connection:
        header = {
            "bundle": self._release.bundle,
            "provider": self._provider,
            "adapter": self.settings.adapter,
            "options": typed_options(self._provider_options()),
        }
        idle = idle_model().SerializeToString()
        return Connection(self.name, self._release, hosts, self.settings.serve or 0, header, idle)

    def _seek_f16(self) -> None:
        """Moves to Firefox if Chromium's adapter has no shader-f16 and Firefox's has."""
        may_move, self._may_move = self._may_move, False
        host = self._page.host
        if not (may_move and host and host.engine == "Chromium" and (firefox := installed("Firefox"))):
            return
        if not host.on_swiftshader and self._page.hello["f16"]:
            return
        self._page.close()
        self._kept.clear()
        self._page = self._connect([Host(firefox)])
        try:
            if self._page.hello["f16"]:
                self._notes["Chromium's adapter has no shader-f16, so float16 was computed in Firefox."] = None
                return
        except OrtdiffError as error:
            self._notes[f"Firefox was tried for float16, but {error}."] = None
        self._page.close()
        self._page = self._connect(self._hosts(host.executable))

    def _way_to_f16(self) -> str:
        if not installed("Firefox"):
            return f"Without a GPU, install Firefox{how_to_install('Firefox')}, which ortdiff then uses for float16"
        if self.settings.browser or self.settings.adapter or self.settings.serve is not None:
            return "Without --browser, --adapter and --serve, ortdiff looks for a browser that has shader-f16"
        return " ".join([*self._notes, "Firefox has shader-f16 on Mesa's lavapipe"])

    def _execute(self, job: Job) -> Reply:
        if refused := [name for name, value in job.feeds.items() if not wire.can_carry(value)]:
            return Reply(error=f"onnxruntime-web takes plain tensors only, which input {refused[0]!r} is not")
        try:
            header, tensors = wire.unpack(self._page.ask(self._request(job), self.settings.timeout))
        except PageLost as error:
            self._forget()
            self._page.abandon()
            return Reply(error=str(error))
        except ValueError as error:
            return Reply(error=f"the runtime returned a tensor whose data does not fit its shape: {error}")
        if header.get("lost"):
            self._forget()
            self._page.abandon()
        if header.get("ignored"):
            self._forget()
            raise OrtdiffError(f"{self.name} has no session option {header['ignored'][0]!r}; use a newer release")
        if "error" in header:
            self._forget()  # a failure can leave the runtime unable to open another session
            return Reply(error=header["error"], loaded=header["loaded"])
        require_options_read(header, self.name)
        everything = [Assignment("", "", on_target=True)]
        assignments = everything if self.capabilities.is_cpu else assignments_in(header["placements"])
        return Reply(dict(tensors), assignments, complaint=header.get("complaint"))

    def _request(self, job: Job) -> dict[str, wire.Chunks]:
        header: wire.Header = {"session": job.session, "release": job.release}
        header |= {"wanted": list(job.wanted), "carry": dict(job.carry)}
        feeds = {name: value for name, value in job.feeds.items() if isinstance(value, np.ndarray)}
        if job.model is None:
            return {"request": wire.pack(header, feeds)}
        model, files = self._weights.serialized(job.model, job.weights, self._page.hello["version"])
        header["open"] = {
            "optimization": job.optimization,
            "asShipped": job.as_shipped,
            "options": typed_options(job.provider_options),
            "freeDimensions": dict(job.options.free_dimensions),
            "entries": dict(job.options.entries),
            "capture": job.options.capture,
            "onDevice": [] if self.capabilities.is_cpu else _fit_for_gpu(job.on_device, job.model),
            "keep": self._weights.kept(),
            "files": {path: len(data) for path, data in files.items()},
        }
        return {"request": wire.pack(header, feeds, model), **{path: [data] for path, data in files.items()}}

    def _forget(self) -> None:
        self._page.forget()
        self._kept.clear()


def _has_float16(nodes: Iterable[Node], values: Iterable[Value]) -> bool:
    every = (each for node in nodes for each in (node, *node.inner_nodes()))
    is_given = any(isinstance(value, np.ndarray) and value.dtype == np.float16 for value in values)
    return is_given or any(node.op == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT16 for node in every)


def _fit_for_gpu(outputs: Iterable[str], model: onnx.ModelProto) -> list[str]:
    """The JavaScript API has no GPU tensors of other types, which the page therefore carries itself."""
    types = {output.name: output.type.tensor_type.elem_type for output in model.graph.output}
    return [name for name in outputs if onnx.TensorProto.DataType.Name(types[name]) in _GPU_TYPES]


def typed_options(options: Mapping[str, str]) -> dict[str, Any]:
    """Provider options as the JavaScript API wants them. It ignores a switch that is no boolean."""
    switches = {"true": True, "false": False, "1": True, "0": False}
    typed: dict[str, Any] = {key: switches.get(text, text) for key, text in options.items()}
    if FORCE_CPU in options:
        typed[FORCE_CPU] = options[FORCE_CPU].split("\n")
    return typed


def assignments_in(log: list[str]) -> list[Assignment]:
    assignments, on_target = [], False
    for line in log:
        if heading := _PLACED_ON.search(line):
            on_target = heading[2] != "CPUExecutionProvider"
            assignments += [Assignment("", "", on_target)] if heading[1] == "All nodes" else []
        elif node := _PLACED_NODE.search(line):
            assignments.append(Assignment(node[2], node[1], on_target))
    return assignments
