from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff import backend
from ortdiff.errors import OrtdiffError
from tests import conformance
from tests.kernels import ADAPTER, one_node, target

FLOOR = 1770


def test_onnx_node_tests():
    target()
    results = conformance.run_all()
    assert {result.name: result.detail[:200] for result in results if result.outcome == "wrong"} == {}
    assert sum(result.counted and result.outcome in ("gpu", "host") for result in results) >= FLOOR


def test_a_wrong_kernel_is_counted_as_wrong(monkeypatch):
    target()
    x = np.float32([1, 2])
    case = SimpleNamespace(model=one_node("Neg", x)[0], data_sets=[([x], [-x])], rtol=1e-3, atol=1e-7)
    assert conformance.outcome_of(case) == ("gpu",)
    monkeypatch.setattr(backend.PreparedModel, "run", lambda self, inputs: [x * -1.002])
    assert conformance.outcome_of(case)[0] == "wrong"


def test_the_backend_refuses_rather_than_falls_back():
    target()
    proto, feeds = one_node("Neg", np.float64([1, 2]))
    with pytest.raises(OrtdiffError, match="float64"):
        backend.prepare(proto, adapter=ADAPTER).run(feeds)


def test_the_table_of_ops_is_current():
    assert conformance.kernel_lists() in conformance.PAGE.read_text("utf-8"), "run python -m tests.conformance"
