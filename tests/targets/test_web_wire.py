import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ortdiff.model.export import to_onnx, to_onnx_and_weights
from ortdiff.model.graph import Node
from ortdiff.model.piece import Piece
from ortdiff.targets.web import weights, wire
from ortdiff.targets.web.weights import Weights

TYPES = st.sampled_from(["bool", "uint8", "int16", "int64", "float16", "float32", "float64"])
TENSORS = arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


@given(st.dictionaries(st.text(), TENSORS, max_size=4), st.text())
def test_a_message_survives_the_round_trip(tensors, text):
    header, received = wire.unpack(memoryview(b"".join(wire.pack({"text": text}, tensors))))
    assert header["text"] == text
    assert list(received) == list(tensors)
    for name, value in tensors.items():
        np.testing.assert_array_equal(received[name], value, strict=True)


@given(st.lists(st.sampled_from([0, 1, 31, 32, 1024, 1025, 4095, 4096, 600_000]), min_size=1, max_size=4))
def test_weights_that_are_spliced_in_give_the_model_that_protobuf_would_write(sizes):
    constants = {f"w{position}": np.arange(size, dtype=np.float32) for position, size in enumerate(sizes)}
    piece = Piece([Node(0, "join", "Concat", "", 17, tuple(constants), ("y",))], [], constants, ["y"], {"": 17})
    chunks, files = Weights().serialized(*to_onnx_and_weights(piece, {}), "1.16.3")
    assert not files
    assert onnx.load_from_string(b"".join(chunks)) == to_onnx(piece, {})


def test_the_page_keeps_read_only_weights_while_they_live_and_fit(monkeypatch):
    def send(*arrays):
        constants = {f"w{position}": array for position, array in enumerate(arrays)}
        piece = Piece([Node(0, "sum", "Sum", "", 17, tuple(constants), ("y",))], [], constants, ["y"], {"": 17})
        return list(sender.serialized(*to_onnx_and_weights(piece, {}), "1.31.1")[1])

    monkeypatch.setattr(weights, "EXTERNAL_FROM_BYTES", 0)
    monkeypatch.setattr(weights, "KEPT_BYTES", 16_000)
    sender, (a, b, c) = Weights(), (np.frombuffer(bytes(8000), np.float32) for _ in range(3))
    paths = send(np.zeros(2000, np.float32), a, b, c)
    assert sender.kept() == paths[1:3]
    assert send(b, a) == [paths[2], paths[1]]
    del a
    (new,) = send(c)
    assert new not in paths
    assert sender.kept() == [paths[2], new]
