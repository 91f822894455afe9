"""`ort:PROVIDER`: an execution provider other than the CPU's, in a child process."""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import cached_property, partial
from typing import Any

import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.background import in_background
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.child import Child, ChildLost
from ortdiff.targets.jobs import Job, Reply
from ortdiff.targets.provider import Provider
from ortdiff.targets.runtime import START_SECONDS, RuntimeTarget, idle_model, tidy
from ortdiff.text import closest

_DEVICE_TROUBLE = re.compile(r"WebGPU device (?:error|lost) ?\(.*?(?=\n\S*\d{4}-\d\d-\d\d |\Z)", re.DOTALL)


class IsolatedTarget(RuntimeTarget):
    """Subclasses say in `_connect` how the first child is started; its successors are started the same way."""

    def __init__(self, name: str, settings: TargetSettings) -> None:
        super().__init__(name, settings)
        self._child: Child | None = None
        self._closed = False
        self._spawning = threading.Lock()
        self._ready = in_background(self._connect)

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return self._ready.result()

    def close(self) -> None:
        with self._spawning:
            self._closed = True
            if self._child:
                self._child.process.kill()
        wait([self._ready])
        self._discard()

    @abstractmethod
    def _connect(self) -> str:
        """Starts the child and returns the description."""

    def _spawn(self, environment: Mapping[str, str] | None = None) -> Child:
        with self._spawning:
            if self._closed:
                raise OrtdiffError(f"target {self.name!r} is closed")
            self._discard()
            self._child = Child(START_SECONDS, environment)
            return self._child

    def _start(self, factory: Callable[[], Provider], environment: Mapping[str, str] | None = None) -> Child:
        self._factory, self._environment = factory, environment
        child = self._spawn(environment)
        try:
            child.create(factory)
            child.call("start", idle_model().SerializeToString(), self._provider_options())
        except OrtdiffError as error:
            logged = [line for line in child.take_log().splitlines() if re.search(r"\[E:|^Warning", line)]
            raise OrtdiffError(" ".join(tidy(" ".join([str(error), *logged[:2]])).split())) from None
        except ChildLost as error:
            raise OrtdiffError(str(error)) from None
        child.take_log()
        return child

    def _execute(self, job: Job) -> Reply:
        self._ready.result()
        child = self._child or self._start(self._factory, self._environment)
        child.timeout = self.settings.timeout
        try:
            reply: Reply = child.call("execute", job)
        except ChildLost as error:
            self._discard()
            return Reply(error=str(error))
        if trouble := _DEVICE_TROUBLE.search(child.take_log()):
            reply.error = " ".join(filter(None, [reply.error, trouble[0]]))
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
        if self._child:
            self._child.close()
            self._child = None


class ProviderTarget(IsolatedTarget):
    def __init__(self, name: str, settings: TargetSettings) -> None:
        providers = installed_providers()
        if name.lower() not in providers:
            raise OrtdiffError(_not_installed(name, list(providers)))
        self._provider = providers[name.lower()]
        super().__init__(name, settings)

    def recipe(self) -> dict[str, Any]:
        return {**super().recipe(), "provider": self._provider}

    def _connect(self) -> str:
        try:
            self._start(partial(Provider, self._provider))
        except OrtdiffError as error:
            raise OrtdiffError(f"target {self.name!r} cannot start: {error}") from None
        return f"onnxruntime {ort.__version__}, {self._provider}"


def installed_providers() -> dict[str, str]:
    """ONNX Runtime's names by the targets'."""
    return {_target_name(provider): provider for provider in ort.get_available_providers()}


def _target_name(provider: str) -> str:
    return "ort:" + provider.removesuffix("ExecutionProvider").lower()


def _not_installed(name: str, installed: list[str]) -> str:
    known = [_target_name(provider) for provider in ort.get_all_providers()]
    if name.lower() == "ort:webgpu":
        advice = "the WebGPU plugin is --target ort-webgpu"
    elif name.lower() in known:
        advice = "install a build that has it in place of onnxruntime (onnxruntime-gpu has CUDA and TensorRT)"
    else:
        advice = closest(name, known).removeprefix("; ")
    return f"this onnxruntime has no provider {name!r}, only {', '.join(installed)}; {advice}"
