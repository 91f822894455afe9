"""`fix --against`. What it writes is checked in plain ONNX Runtime."""

import itertools
import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.lab.subject import Subject
from ortdiff.model.export import to_onnx
from ortdiff.model.graph import Node
from ortdiff.model.load import load_model
from ortdiff.model.piece import cut
from ortdiff.observe.ledger import Requests
from ortdiff.repair import restore_search
from ortdiff.repair.restore_graft import Part, grafted
from ortdiff.repair.restore_parts import Parts
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests import converters
from tests.converters import renamed, typed
from tests.models import graph, model, node, normal
from tests.observe.test_variants import CONVERTERS, block
from tests.observe.test_variants import X as BLOCK_INPUTS
from tests.runtimes import require
from tests.tampering import blamed

X, OTHER = {"x": normal(40, 64)}, {"x": normal(40, 64, seed=7)}


def stack(inputs=X):
    """Four products, of which the third has a weight whose outliers take the range of any block."""
    weights = {f"w{n}": normal(64, 64, seed=n + 1) / 8 for n in range(4)}
    weights["w2"][::32] *= 60
    weights["w1"][:, ::32] = 0
    nodes = [
        each
        for n in range(4)
        for each in (node("MatMul", f"{f'a{n - 1}' if n else 'x'} w{n}", f"p{n}"), node("Tanh", f"p{n}", f"a{n}"))
    ]
    return typed(model(nodes, inputs, constants=weights))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restored(first, second, inputs=X, target="ort:cpu", **options):
    onnx.save(first, "model.onnx")
    onnx.save(
        second, "variant.onnx", save_as_external_data=options.pop("external", False), location="variant.onnx_data"
    )
    return ortdiff.fix("model.onnx", "fixed.onnx", inputs, target, against="variant.onnx", **options)


def plain(path, inputs):
    session = ort.InferenceSession(path)
    return session.run(None, dict(zip((each.name for each in session.get_inputs()), inputs.values(), strict=True)))[0]


def cosine(path, inputs):
    got, wanted = plain(path, inputs), plain("model.onnx", inputs)
    return np.vdot(got, wanted) / np.linalg.norm(got) / np.linalg.norm(wanted)


QUANTISERS = {
    "dynamic": (converters.dynamic, 0.999),
    "qdq": (lambda first, **options: converters.static(first, X, **options), 0.998),
    "four bits": (converters.four_bits, 0.97),
}


@pytest.mark.parametrize("kind", QUANTISERS)
@pytest.mark.parametrize("rename", [False, True])
def test_only_the_costly_node_of_a_role_is_restored(kind, rename):
    quantise, bound = QUANTISERS[kind]
    second = quantise(stack())
    report = restored(stack(), renamed(second, inputs=True) if rename else second, require=f"cosine>={bound}")
    assert report.passed
    assert report.repair.restoration.nodes == ["p2"]
    assert cosine("variant.onnx", OTHER) < bound < cosine("fixed.onnx", OTHER)
    assert report.repair.before.bytes < report.repair.after.bytes < 0.6 * report.repair.restoration.source_bytes
    onnx.checker.check_model("fixed.onnx")
    onnx.save(quantise(stack(), nodes_to_exclude=report.repair.restoration.nodes), "own.onnx")
    assert cosine("own.onnx", OTHER) > bound


def test_the_report_has_the_points_on_the_way(tmp_path):
    reports = {key: tmp_path / f"report.{key}" for key in ("json", "html", "markdown")}
    report = restored(stack(), converters.dynamic(stack()), require="cosine>=0.999", **reports)
    points = json.loads(reports["json"].read_text())["repair"]["restoration"]["points"]
    (written,) = [point for point in points if point["is_written"]]
    assert (points[0]["nodes"], points[0]["passes"]) == ([], False)
    assert points[0]["output"]["measures"]["cosine"] == pytest.approx(cosine("variant.onnx", X), abs=1e-5)
    assert written["bytes"] == (tmp_path / "fixed.onnx").stat().st_size
    assert all(point["bytes"] >= written["bytes"] for point in points if point["passes"])
    assert "nodes_to_exclude=['p2']" in str(report)
    assert "of the original" in reports["html"].read_text()


def test_a_variant_that_passes_is_copied(tmp_path):
    report = restored(stack(), converters.dynamic(stack()), require="cosine>=0.5")
    assert report.passed
    assert (tmp_path / "fixed.onnx").read_bytes() == (tmp_path / "variant.onnx").read_bytes()


def test_the_users_own_measure_is_the_gate(tmp_path):
    (tmp_path / "measure.py").write_text(
        "def worst(target, reference):\n    return abs(target['a3'] - reference['a3']).max()\n"
    )
    report = restored(stack(), converters.dynamic(stack()), measure=tmp_path / "measure.py", require="worst<=0.15")
    assert report.passed
    assert np.abs(plain("fixed.onnx", X) - plain("model.onnx", X)).max() <= 0.15
    assert np.abs(plain("variant.onnx", X) - plain("model.onnx", X)).max() > 0.15


def test_external_data_and_metadata_stay(tmp_path):
    second = converters.dynamic(stack())
    onnx.helper.set_model_props(second, {"labels": "cat,dog"})
    restored(stack(), second, require="cosine>=0.999", external=True)
    assert (tmp_path / "fixed.onnx_data").stat().st_size >= 64 * 64 * 4
    assert {entry.key: entry.value for entry in onnx.load("fixed.onnx").metadata_props} == {"labels": "cat,dog"}
    assert cosine("fixed.onnx", OTHER) > 0.999


def types_in(path):
    return {tensor.data_type for tensor in onnx.load(path).graph.initializer}


def test_an_overflow_is_restored_as_far_as_it_reaches():
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("Mul", "hidden hidden", "square"),
        node("Transpose", "square", "turned"),
        node("ReduceMean", "turned", "variance", axes=[0]),
        node("Sqrt", "variance", "deviation"),
        node("Transpose", "deviation", "column"),
        node("Div", "hidden column", "normed"),
        node("MatMul", "normed v", "y"),
    ]
    first = typed(model(nodes, X, constants={"w": normal(64, 64, seed=1) * 100, "v": normal(64, 64, seed=2)}))
    report = restored(first, converters.float16(first), target="wgpu")
    assert report.passed
    assert report.repair.restoration.nodes == ["square", "turned", "variance", "deviation"]
    assert types_in("fixed.onnx") == {TensorProto.FLOAT16}


def test_a_hazard_is_restored_if_the_gate_fails_on_it():
    nodes = [node("MatMul", "x w", "hidden"), node("Mul", "hidden hidden", "square"), node("Sqrt", "square", "y")]
    w = normal(64, 64, seed=1)
    first = typed(model(nodes, X, constants={"w": w * np.float32(253 / np.abs(X["x"] @ w).max())}))
    assert not restored(first, converters.float16(first), target="wgpu").repair.changes
    report = restored(first, converters.float16(first), target="wgpu", fail_on="hazard")
    assert (report.passed, report.repair.restoration.nodes) == (True, ["square", "y"])


def test_a_clipped_constant_is_restored_though_no_output_shows_it():
    nodes = [node("MatMul", "x w", "product"), node("Clip", "product _ most", "y")]
    first = typed(model(nodes, X, constants={"w": normal(64, 64, seed=1), "most": np.float32(20_000)}))
    report = restored(first, converters.float16(first, max_finite_val=1e4))
    assert [(change.nodes, change.cause) for change in report.repair.changes] == [(["y"], "hazard/changed-constant")]
    assert plain("fixed.onnx", {"x": X["x"] * 1500}).max() == 20_000


def test_erased_scores_are_restored_through_every_node_that_shares_their_scale():
    nodes = [
        node("MatMul", "x w", "features"),
        node("Sigmoid", "features", "scores"),
        node("Mul", "features size", "boxes"),
        node("Concat", "boxes scores", "head", axis=1),
        node("Transpose", "head", "y"),
    ]
    first = typed(model(nodes, X, constants={"w": normal(64, 64, seed=1) / 8, "size": np.float32(100)}))
    report = restored(first, converters.static(first, X), require="cosine>=0.99")
    assert report.passed
    assert np.abs(plain("fixed.onnx", X) - plain("model.onnx", X))[64:].max() < 0.05
    assert TensorProto.UINT8 in types_in("fixed.onnx")


def test_a_node_in_a_branch_is_restored():
    def branching(inner):
        del inner.graph.input[:]
        otherwise = graph([node("Neg", "x", "negated")], {})
        otherwise.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
        inner.graph.node.extend([node("Neg", "a3", "b"), node("Neg", "b", "c")])
        inner.graph.output[0].name = "c"
        return typed(model([node("If", "flag", "y", then_branch=inner.graph, else_branch=otherwise)], inputs))

    inputs = X | {"flag": np.array(True)}
    report = restored(branching(stack()), branching(converters.dynamic(stack())), inputs, require="cosine>=0.999")
    assert report.repair.restoration.nodes == ["p2"]
    assert cosine("fixed.onnx", inputs) > 0.999


@pytest.mark.parametrize("kind", CONVERTERS)
@pytest.mark.parametrize("rename", [False, True])
def test_any_choice_of_parts_is_a_valid_model_and_all_of_them_are_the_original(kind, rename):
    first, second = typed(block()), CONVERTERS[kind](block())
    models = load_model(first), load_model(renamed(second) if rename else second)
    with open_target("ort:cpu", TargetSettings()) as target:
        parts = Parts(Subject(*models, [BLOCK_INPUTS], Requests()).observe(target), ())
    random, other = np.random.default_rng(0), {"x": normal(12, 64, seed=5) / 2}
    wanted = plain(first.SerializeToString(), other)
    for share in (0.2, 0.5, 0.8, 1.0):
        graft = grafted(parts.pairing, [part for part in parts.all if random.random() < share])
        proto = to_onnx(cut(graft, graft.graph.nodes, graft.graph.outputs, as_shipped=True), other)
        assert not load_model(proto).stated.mistyped
        assert np.abs(plain(proto.SerializeToString(), other) - wanted).max() < (1e-5 if share == 1 else 0.6)
        assert not blamed(ortdiff.compare(first, BLOCK_INPUTS, "ort:cpu", against=proto, require="cosine>=0.5"))


def test_a_search_that_runs_out_of_time_still_writes_a_model_that_passes():
    report = restored(stack(), converters.dynamic(stack()), require="cosine>=0.999", seconds=1e-9)
    assert (report.passed, report.repair.stopped) == (True, "time")
    assert cosine("fixed.onnx", OTHER) > 0.999


def test_a_variant_at_the_edge_of_the_gate_is_made_to_pass_on_both_default_targets():
    require("ort-webgpu")
    first, second = stack(), converters.four_bits(stack())
    reports = ortdiff.compare(first, X, ["wgpu", "ort-webgpu"], against=second).runs
    one, other = (report.outputs[0].measures.cosine for report in reports)
    report = restored(first, second, target=None, require=f"cosine>={(one + other) / 2!r}")
    assert report.passed
    assert report.repair.restoration.nodes or one == other


def test_the_two_models_are_never_overwritten():
    restored(stack(), converters.dynamic(stack()), require="cosine>=0.5")
    for name in ("model.onnx", "variant.onnx"):
        with pytest.raises(OrtdiffError, match="also reads"):
            ortdiff.fix("model.onnx", name, X, "ort:cpu", against="variant.onnx")


def parts_of(sizes):
    nodes = [Node(n, f"/layer.{n // 3}/{'abc'[n % 3]}", "MatMul", "", 17, (), (f"t{n}",)) for n in range(len(sizes))]
    return [Part([each], {}, int(size)) for each, size in zip(nodes, sizes, strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_is_enough_and_near_the_smallest(seed):
    random = np.random.default_rng(seed)
    costs = dict(zip(parts_of(10 ** random.uniform(4, 6, 10)), 10 ** random.uniform(-2, 0, 10), strict=True))
    needed = random.uniform(0.2, 0.95) * sum(costs.values())

    def is_enough(parts):
        return sum(map(costs.get, parts)) >= needed

    choices = (parts for count in range(11) for parts in itertools.combinations(costs, count) if is_enough(parts))
    chosen = restore_search.fewest_bytes(costs, is_enough)
    assert is_enough(chosen)
    assert sum(part.bytes for part in chosen) <= 1.25 * min(sum(part.bytes for part in parts) for parts in choices)


def test_a_few_costly_nodes_are_found_among_many():
    parts, runs = parts_of([1000] * 600), []
    costly = {parts[17]: 1.0, parts[400]: 0.5}

    def error_alone(group):
        runs.append(group)
        return sum(costly.get(part, 1e-5) for part in group) ** 0.5

    costs = restore_search.costs_of(parts, error_alone, lambda part: 0.1)
    assert sorted(costs, key=costs.get)[-2:] == [parts[400], parts[17]]
    assert len(costs) == 600
    assert len(runs) <= restore_search.MEASUREMENTS
