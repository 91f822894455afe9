"""Writes the example models and their inputs next to this file."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FOLDER = Path(__file__).parent


def save(name, nodes, x, constants, output_shape):
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs, [output], f"/{label}/{op}", **extra)
            for label, op, inputs, output, extra in nodes
        ],
        name,
        [helper.make_tensor_value_info("x", dtype, x.shape)],
        [helper.make_tensor_value_info(nodes[-1][3], dtype, output_shape)],
        [numpy_helper.from_array(np.asarray(value), key) for key, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / f"{name}.onnx")
    np.save(FOLDER / f"{name}.npy", x)


def classifier():
    """A healthy network. Its Tanh saturates, which a careless kernel does not survive."""
    random = np.random.default_rng(0)

    def weights(*shape, size):
        return (size * random.standard_normal(shape)).astype(np.float32)

    nodes = [
        ("features", "Conv", ["x", "kernel"], "maps", {"pads": [1, 1, 1, 1]}),
        ("features", "Relu", ["maps"], "active", {}),
        ("features", "MaxPool", ["active"], "pooled", {"kernel_shape": [4, 4], "strides": [4, 4]}),
        ("head", "Flatten", ["pooled"], "flat", {}),
        ("head", "MatMul", ["flat", "hidden_weights"], "hidden", {}),
        ("head", "Tanh", ["hidden"], "squashed", {}),
        ("head", "Gemm", ["squashed", "class_weights"], "logits", {}),
        ("head", "Softmax", ["logits"], "probabilities", {}),
    ]
    constants = {
        "kernel": weights(8, 3, 3, 3, size=0.3),
        "hidden_weights": weights(128, 32, size=1.2),
        "class_weights": weights(32, 10, size=0.2),
    }
    save("classifier", nodes, weights(1, 3, 16, 16, size=1), constants, [1, 10])


def pitch():
    """Kokoro TTS in small: 72 frames of pitch in hertz, zero where unvoiced, stretched to 21,600 samples."""
    frames = np.arange(72)
    hertz = np.where(frames % 24 < 17, 70 + 8.7 * np.sin(frames / 5), 0).astype(np.float32).reshape(1, 1, 72)
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    nodes = [
        ("f0_upsamp", "Resize", ["x", "", "scales"], "samples", nearest),
        ("source", "Mul", ["samples", "period"], "cycles", {}),
    ]
    save("pitch", nodes, hertz, {"scales": np.float32([1, 1, 300]), "period": np.float32(1 / 24000)}, [1, 1, 21600])


def hop():
    """The bare arithmetic: floor(21600 / 72)."""
    nodes = [("hop", "Div", ["x", "frames"], "ratio", {}), ("hop", "Floor", ["ratio"], "samples_per_frame", {})]
    save("hop", nodes, np.float32([21600]), {"frames": np.float32(72)}, [1])


def encoder():
    """A transformer's RMS norm. It squares a channel that is in the hundreds, as in T5, which float16 cannot hold."""
    random = np.random.default_rng(0)
    projection = random.standard_normal((32, 64)) / 4
    projection[:, 7] *= 400
    nodes = [
        ("project", "MatMul", ["x", "projection"], "hidden", {}),
        ("norm", "Pow", ["hidden", "two"], "squares", {}),
        ("norm", "ReduceMean", ["squares"], "mean", {"axes": [-1]}),
        ("norm", "Sqrt", ["mean"], "root", {}),
        ("norm", "Div", ["hidden", "root"], "normed", {}),
        ("head", "MatMul", ["normed", "head"], "embedding", {}),
    ]
    constants = {"projection": projection, "two": 2, "head": random.standard_normal((64, 16)) / 8}
    x = random.standard_normal((1, 8, 32))
    for name, dtype in (("encoder", np.float32), ("encoder_fp16", np.float16)):
        save(name, nodes, dtype(x), {key: dtype(value) for key, value in constants.items()}, [1, 8, 16])


def detector():
    """A healthy network. onnxruntime-web 1.17.1 drops the LeakyRelu when it fuses it into the Conv."""
    random = np.random.default_rng(0)
    window = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1]}
    nodes = [
        ("stem", "Neg", ["x"], "inverted", {}),
        ("stem", "Conv", ["inverted", "kernel"], "maps", window),
        ("stem", "LeakyRelu", ["maps"], "active", {}),
        ("head", "Neg", ["active"], "scores", {}),
    ]
    kernel, x = (np.float32(random.standard_normal(shape)) for shape in ((4, 4, 3, 3), (1, 4, 8, 8)))
    save("detector", nodes, x, {"kernel": kernel / 4}, x.shape)


def main():
    classifier()
    pitch()
    hop()
    encoder()
    detector()


if __name__ == "__main__":
    main()
