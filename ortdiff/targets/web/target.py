"""`web` and `web-jsep`: onnxruntime-web, in a headless browser or in any that opens the page."""

import math
import re
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import wait
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array
from ortdiff.targets.background import in_background
from ortdiff.targets.base import Capabilities, TargetSettings
from ortdiff.targets.jobs import Assignment, Job, Reply
from ortdiff.targets.runtime import FORCE_CPU, NO_F16, START_SECONDS, RuntimeTarget, idle_model
from ortdiff.targets.web import wire
from ortdiff.targets.web.browser import HARDWARE, SOFTWARE, Browser, find_browser, may_have_gpu
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.server import TIMEOUT_HINT, PageLost, PageServer

EXTERNAL_FROM_BYTES = 1 << 30  # a model is one protobuf message, and the runtime holds it twice while loading
_PLACED_ON = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_PLACED_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]\s+(\S+) \((.*)\)")


class _NoAdapter(OrtdiffError):
    pass


class WebTarget(RuntimeTarget):
    capabilities = Capabilities(takes_sequences=False)

    def __init__(self, name: str, settings: TargetSettings) -> None:
        super().__init__(name, settings)
        if settings.serve is not None and settings.browser is not None:
            raise OrtdiffError("--browser does not apply with --serve, where you open the page yourself")
        self._executable = find_browser(settings.browser) if settings.serve is None else None
        self._release = find_release(name)
        self._server = PageServer(settings.serve or 0)
        self._server.files |= {f"runtime/{name}": path for name, path in self._release.files().items()}
        self._browser: Browser | None = None
        self._launching = threading.Lock()
        self._closed = False
        self._running = False  # the page has a live runtime
        if self._executable is None:
            print(f"Open {self._server.url} in the browser to test, and keep it in front.", file=sys.stderr, flush=True)
        self._ready = in_background(self._connect)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        hello = self._ready.result()
        version = self._release.version or f"{hello['version']} (local build)"
        parts = [f"onnxruntime-web {version}", hello["browser"], hello["adapter"], *([] if hello["f16"] else [NO_F16])]
        return ", ".join(parts)

    def has_option(self, name: str) -> bool:
        return name in self._ready.result()["read"]

    def recipe(self) -> dict[str, Any]:
        options = _typed(self._provider_options())
        return {"provider_options": options, "bundle": self._release.bundle, "version": self._release.version}

    def close(self) -> None:
        with self._launching:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._server.close()
            wait([self._ready])
            self._end_browser()

    def _connect(self) -> wire.Header:
        wants_software = "swiftshader" in (self.settings.adapter or "").lower()
        if self._executable and may_have_gpu() and not wants_software:
            self._adapter_flags: tuple[str, ...] = HARDWARE
            try:
                return self._start()
            except _NoAdapter:
                self._notes["The browser could not use this machine's GPU, and ran on SwiftShader."] = None
                self._end_browser()
        self._adapter_flags = SOFTWARE
        return self._start()

    def _start(self) -> wire.Header:
        """Has the page load the runtime afresh, which alone clears its shader caches."""
        with self._launching:
            if self._executable and not self._browser and not self._closed:
                self._browser = Browser(self._executable, self._server.url, self._adapter_flags)
        options = _typed(self.settings.provider_options)
        header = {"bundle": self._release.bundle, "adapter": self.settings.adapter, "options": options}
        request = wire.pack(header, {"model": np.frombuffer(idle_model().SerializeToString(), np.uint8)})
        awaits_user = self._executable is None and self._server.page is None
        try:
            self._server.wait_for_page(math.inf if awaits_user else START_SECONDS, self._obituary)
            hello, _ = wire.unpack(self._server.ask("start", {"request": request}, START_SECONDS))
        except PageLost as error:
            raise _NoAdapter(f"target {self.name!r} cannot start: {str(error).removesuffix(TIMEOUT_HINT)}") from None
        if "error" in hello:
            kind = OrtdiffError if "adapter" in hello else _NoAdapter
            raise kind(f"target {self.name!r} cannot start: {hello['error']}")
        _require_options_read(hello, self.name)
        self._running = True
        return hello

    def _obituary(self) -> str | None:
        if self._closed:
            return "it was closed"
        return self._browser.obituary() if self._browser else None

    def _execute(self, job: Job) -> Reply:
        if refused := [name for name, value in job.feeds.items() if not wire.can_carry(value)]:
            return Reply(error=f"onnxruntime-web takes plain tensors only, which input {refused[0]!r} is not")
        self._ready.result()
        if not self._running:
            self._start()
        try:
            header, tensors = wire.unpack(self._server.ask("run", self._request(job), self.settings.timeout))
        except PageLost as error:
            self._abandon()
            return Reply(error=str(error))
        except ValueError as error:
            return Reply(error=f"the runtime returned a tensor whose data does not fit its shape: {error}")
        if header.get("lost"):
            self._abandon()
        if "error" in header:
            self._forget()  # a failure can leave the runtime unable to open another session
            return Reply(error=header["error"], loaded=header["loaded"])
        _require_options_read(header, self.name)
        return Reply(tensors, _assignments(header["placements"]))

    def _request(self, job: Job) -> dict[str, wire.Chunks]:
        external = _link_weights(job.model, job.weights) if job.model else {}
        header = {
            "wanted": list(job.wanted),
            "session": job.session,
            "optimization": job.optimization,
            "asShipped": job.as_shipped,
            "options": _typed(job.provider_options),
            "external": list(external),
        }
        # The model travels as the tensor with the empty name, which no feed can have.
        model = {"": np.frombuffer(job.model.SerializeToString(), np.uint8)} if job.model else {}
        parts: dict[str, wire.Chunks] = {name: [wire.raw_bytes(array)] for name, array in external.items()}
        return {"request": wire.pack(header, {**model, **job.feeds}), **parts}

    def _forget(self) -> None:
        self._running = False
        self._kept.clear()

    def _abandon(self) -> None:
        """After a hang, a crash or a lost device, the browser's GPU process cannot be trusted either."""
        self._forget()
        self._end_browser()

    def _end_browser(self) -> None:
        if self._browser:
            self._server.dismiss_page()
            self._browser.close()
            self._browser = None


def _typed(options: Mapping[str, str]) -> dict[str, Any]:
    """Provider options as the JavaScript API wants them."""
    typed: dict[str, Any] = {key: {"true": True, "false": False}.get(text, text) for key, text in options.items()}
    if FORCE_CPU in options:
        typed[FORCE_CPU] = options[FORCE_CPU].split("\n")
    return typed


def _link_weights(model: onnx.ModelProto, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Puts the weights into the model, or where they are too large, returns them as the files that it names."""
    inline = sum(array.nbytes for array in weights.values()) < EXTERNAL_FROM_BYTES
    files: dict[str, Array] = {}
    for tensor in model.graph.initializer:
        if tensor.name in weights and inline:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = weights[tensor.name].tobytes()
        elif tensor.name in weights:
            tensor.external_data[0].value = location = f"weights{len(files)}"
            files[location] = weights[tensor.name]
    return files


def _assignments(log: list[str]) -> list[Assignment]:
    assignments, on_target = [], False
    for line in log:
        if heading := _PLACED_ON.search(line):
            on_target = heading[2] != "CPUExecutionProvider"
            assignments += [Assignment("", "", on_target)] if heading[1] == "All nodes" else []
        elif node := _PLACED_NODE.search(line):
            assignments.append(Assignment(node[2], node[1], on_target))
    return assignments


def _require_options_read(header: wire.Header, target: str) -> None:
    """The runtime ignores an option that it does not know, so the page watches which ones it looks at."""
    if header.get("unread"):
        known = ", ".join(header["read"]) or "none"
        raise OrtdiffError(f"{target} has no provider option {header['unread'][0]!r}; it has: {known}")
