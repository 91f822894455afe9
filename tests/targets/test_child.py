import os
import threading

import numpy as np
import pytest

from ortdiff.targets.child import Child
from ortdiff.targets.messages import tidy


class Probe:
    def reads_nothing(self):
        return os.path.samestat(os.fstat(0), os.stat(os.devnull))

    def echo(self, value):
        return value

    def wait_for(self, path):
        while not path.exists():
            pass
        return True


@pytest.fixture
def child():
    child = Child(60, "os")
    child.create(Probe)
    yield child
    child.close()


def test_calls_do_not_come_through_standard_input(child):
    """On Windows a thread that waits on it stalls every library that loads."""
    assert child.call("reads_nothing")


def test_arrays_of_any_size_and_order_cross_unchanged(child):
    large = np.arange(3_000_000, dtype=np.float32).reshape(1000, -1)
    arrays = [large, large.T, large[::2], large[0, :5], large[:0], large > 7, np.array(["é"], object)]
    for got, sent in zip(child.call("echo", arrays), arrays, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.aligned


def test_other_threads_run_while_a_call_waits(child, tmp_path):
    threading.Timer(0.1, (tmp_path / "go").touch).start()
    assert child.call("wait_for", tmp_path / "go")


@pytest.mark.parametrize(
    "location",
    [
        "/src/core/helper.h:41 onnxruntime::Helper::Helper(const onnxruntime::TensorShape&, std::vector<long>&, bool)",
        "/src/core/op.cc:7 void onnxruntime::Check(const T&) [with T = float]",
        "/Users/core/op.cc:7 virtual Status onnxruntime::Op<float>::Compute(OpKernelContext *) const [T = float]",
        r"D:\a\_work\1\s\core\helper.h:41 onnxruntime::Helper::Helper",
        r"D:\a\1\s\core\op.cc:7 onnxruntime::Op<struct onnxruntime::MLFloat16,class std::vector<int> >::Compute",
        r"D:\a\1\s\core\op.cc:7 onnxruntime::webgpu::Context::Initialize::<lambda_1>::operator ()",
        r"D:\a\1\s\core\op.cc:7 onnxruntime::`anonymous-namespace'::Check",
        "op.cc:7 Compute",
    ],
)
def test_no_compilers_locations_stay_in_a_message(location):
    words = "size != 0 && (total % size) == 0 was false. The input (x) cannot be reshaped."
    assert tidy(f"[ONNXRuntimeError] : 1 : FAIL : Status Message: {location} {words}") == f"Status Message: {words}"


def test_dawns_trace_does_not_stay_in_a_message():
    words = "D3D12 create fence handle failed with E_NOTIMPL (0x80004001)"
    assert tidy(words + "\n    at CheckHRESULTImpl (N:\\1\\src\\dawn\\native\\d3d\\D3DError.cpp:121)\n") == words
