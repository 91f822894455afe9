"""Run jobs on one of ONNX Runtime's execution providers, in the process that holds this object."""

from collections.abc import Mapping

import numpy as np
import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.jobs import Assignment, Job, Reply
from ortdiff.targets.runners import BoundRunner, Runner
from ortdiff.targets.sessions import THREADED_FROM_ELEMENTS, Package, open_session, session_options

CPU = "CPUExecutionProvider"


class Provider:
    def __init__(self, name: str) -> None:
        self._name = name
        self._sessions: dict[int, Runner] = {}

    def start(self, idle_model: bytes, provider_options: Mapping[str, str]) -> None:
        """One session stays open and idle: with the last one a provider closes its device and drops its shaders."""
        self._idle_model, self._idle_options = idle_model, provider_options
        ort.set_default_logger_severity(3)
        if self._name in ("CUDAExecutionProvider", "TensorrtExecutionProvider"):
            ort.preload_dlls()  # finds CUDA where pip put it
        self.forget()

    def forget(self) -> None:
        self._sessions.clear()
        self._idle = None
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            providers = self._select(options, self._idle_options)
            self._idle = ort.InferenceSession(self._idle_model, options, providers, enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise OrtdiffError(str(error)) from None
        self._require_loaded(self._idle)

    def execute(self, job: Job, package: Package | None) -> Reply:
        """The package stands for the job's model and weights."""
        if job.release:
            self._sessions.pop(job.session or 0, None)
            return Reply()
        reply = Reply(loaded=False)
        try:
            runner = self._sessions[job.session or 0] if package is None else self._open(package, job)
            reply.loaded = True
            if package and self._traces(job):
                reply.assignments = [
                    Assignment(node.name, node.op_type, group.ep_name == self._name)
                    for group in runner.session.get_provider_graph_assignment_info()
                    for node in group.get_nodes()
                ]
                # Up to 1.30 a plugin's own nodes go unrecorded. The CPU's never do, so the rest are the plugin's.
                reply.assignments.append(Assignment(self._name, "", on_target=True))
            if job.wanted or job.carry:
                reply.tensors = runner.run(job)
            if job.session is not None:
                self._sessions[job.session] = runner
        except (OrtdiffError, MemoryError):
            raise
        except Exception as error:
            reply.error = str(error) or repr(error)
        return reply

    def _open(self, package: Package, job: Job) -> Runner:
        options = session_options(job.optimization, job.options.entries)
        options.enable_mem_reuse = job.as_shipped
        options.enable_mem_pattern = job.as_shipped and not job.options.capture
        fed = sum(value.size for value in job.feeds.values() if isinstance(value, np.ndarray))
        is_small = fed + len(package.model) < THREADED_FROM_ELEMENTS and not package.weights and not package.folder
        options.intra_op_num_threads = 1 if is_small else 0
        for name, size in job.options.free_dimensions.items():
            options.add_free_dimension_override_by_name(name, size)
        if self._traces(job):
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        capture = {"enableGraphCapture": "1"} if job.options.capture else {}
        session = open_session(package, options, self._select(options, {**job.provider_options, **capture}))
        self._require_loaded(session)
        return self._runner(session, job)

    def _runner(self, session: ort.InferenceSession, job: Job) -> Runner:
        return BoundRunner(session, job.shared, "cpu") if job.shared else Runner(session)

    def _traces(self, job: Job) -> bool:
        return not job.as_shipped and self._name != CPU

    def _select(self, options: ort.SessionOptions, provider_options: Mapping[str, str]) -> object:
        """Returns the `providers` argument of a session."""
        return [(self._name, dict(provider_options))]

    def _require_loaded(self, session: ort.InferenceSession) -> None:
        if self._name not in session.get_providers():
            raise OrtdiffError(f"{self._name} did not load, and ONNX Runtime would have run on the CPU instead")
