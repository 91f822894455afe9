"""`ort:PROVIDER`: an execution provider other than the CPU's, in a child process."""

import difflib
import re
import threading
from abc import abstractmethod
from concurrent.futures import wait
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.background import in_background
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.child import Child, ChildLost
from ortdiff.targets.jobs import Job, Reply
from ortdiff.targets.messages import tells_of_exhaustion, tidy
from ortdiff.targets.packaging import package
from ortdiff.targets.provider import Provider
from ortdiff.targets.retry import CannotStart, twice
from ortdiff.targets.runtime import START_SECONDS, RuntimeTarget
from ortdiff.targets.trials import idle_model

_DEVICE_TROUBLE = re.compile(r"WebGPU device (?P<kind>error|lost) ?\(.*?(?=\n\S*\d{4}-\d\d-\d\d |\Z)", re.DOTALL)
_REJECTION = re.compile("Failed to get a WebGPU (adapter|device)|offers no device")


class Rejected(OrtdiffError):
    """The provider said that it does not take the adapter, and would say it again."""


class IsolatedTarget(RuntimeTarget):
    """Subclasses say in `_connect` how the first child is started; its successors are started the same way."""

    def __init__(self, name: str, settings: TargetSettings) -> None:
        super().__init__(name, settings)
        self._child: Child | None = None
        self._others: list[Child] = []  # that take part in the start
        self._closed = False
        self._spawning = threading.Lock()
        self._ready = in_background(self._connect_and_tidy)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return self._ready.result()

    def close(self) -> None:
        with self._spawning:
            self._closed = True
            for child in filter(None, (self._child, *self._others)):
                child.process.kill()
        wait([self._ready])
        self._discard()

    @abstractmethod
    def _connect(self) -> str:
        """Starts the child and returns the description."""

    def _connect_and_tidy(self) -> str:
        try:
            return self._connect()
        finally:
            while self._others:
                other = self._others.pop()
                (other.close if self._closed else other.abandon)()

    def _spawn(self, module: str) -> Child:
        with self._spawning:
            self._require_open()
            self._others.append(Child(START_SECONDS, module))
            return self._others[-1]

    def _start(self, factory: partial[Any], blank: Child | None = None) -> Child:
        """`blank` was spawned ahead."""
        self._factory, blanks = factory, iter([blank, None])
        return twice(lambda: self._start_in(next(blanks) or self._spawn(factory.func.__module__)), CannotStart)

    def _start_in(self, child: Child) -> Child:
        with self._spawning:
            self._others = [other for other in self._others if other is not child]
            self._child = child
        try:
            self._require_open()
            child.create(self._factory)
            child.call("start", idle_model().SerializeToString(), self._provider_options())
            self._examine(child)
        except (OrtdiffError, ChildLost) as error:
            logged = [line for line in child.take_log().splitlines() if re.search(r"\[E:|^Warning", line)]
            self._discard()
            message = " ".join(tidy(" ".join([str(error), *logged[:2]])).split())
            if isinstance(error, OrtdiffError) and _REJECTION.search(message) and not tells_of_exhaustion(message):
                raise Rejected(message) from None
            raise CannotStart(f"target {self.name!r} cannot start: {message}") from None
        child.take_log()
        return child

    def _examine(self, child: Child) -> None:
        """The last step of a start."""

    def _require_open(self) -> None:
        if self._closed:
            raise OrtdiffError(f"target {self.name!r} is closed")

    def _execute(self, job: Job) -> Reply:
        packaged = package(job.model, job.weights) if job.model else None
        self._ready.result()
        child = self._child or self._start(self._factory)
        child.timeout = self.settings.timeout
        try:
            reply: Reply = child.call("execute", replace(job, model=None, weights={}), packaged)
        except ChildLost as error:
            self._discard()
            return Reply(error=str(error))
        if trouble := _DEVICE_TROUBLE.search(child.take_log()):
            if reply.error or trouble["kind"] == "lost":
                reply.error = " ".join(filter(None, [reply.error, trouble[0]]))
            else:
                reply.complaint = trouble[0]
        return reply

    def _forget(self) -> None:
        self._ready.result()
        if self._child:
            try:
                self._child.call("forget")
                self._child.take_log()
            except (ChildLost, OrtdiffError):  # a lost device may need a new process
                self._discard()

    def _discard(self) -> None:
        self._kept.clear()
        child, self._child = self._child, None
        if child:
            child.close()


class ProviderTarget(IsolatedTarget):
    can_capture = False

    def __init__(self, name: str, settings: TargetSettings) -> None:
        providers = installed_providers()
        if name.lower() not in providers:
            raise OrtdiffError(_not_installed(name, list(providers)))
        self._provider = providers[name.lower()]
        super().__init__(name, settings)

    def recipe(self) -> dict[str, Any]:
        return {**super().recipe(), "provider": self._provider}

    def _connect(self) -> str:
        self._start(partial(Provider, self._provider))
        return f"onnxruntime {ort.__version__}, {self._provider}"


def installed_providers() -> dict[str, str]:
    """ONNX Runtime's names by the targets'."""
    return {_target_name(provider): provider for provider in ort.get_available_providers()}


def _target_name(provider: str) -> str:
    return "ort:" + provider.removesuffix("ExecutionProvider").lower()


def _not_installed(name: str, installed: list[str]) -> str:
    # Without the prefix, which would make any name like any other.
    known = [_target_name(provider).removeprefix("ort:") for provider in ort.get_all_providers()]
    typed = name.lower().removeprefix("ort:")
    meant = next((f"ort:{match}" for match in difflib.get_close_matches(typed[:200], known, 1)), None)
    if meant is None:
        advice = "`ortdiff doctor` lists the targets"
    elif meant in installed:
        advice = f"the closest is {meant!r}"
    elif meant == "ort:webgpu":
        advice = "the WebGPU plugin is --target ort-webgpu"
    else:
        advice = "install a build that has it in place of onnxruntime (onnxruntime-gpu has CUDA and TensorRT)"
        advice = advice if meant == name.lower() else f"if you meant {meant!r}, {advice}"
    return f"this onnxruntime has no provider {name!r}, only {', '.join(installed)}; {advice}"
