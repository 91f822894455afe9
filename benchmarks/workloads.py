"""The models and inputs that are timed, by name. Real models come from huggingface.co; inputs are seeded."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from platformdirs import user_cache_path

CACHE = user_cache_path("ortdiff") / "benchmarks"
HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "minilm_fp16": ("Xenova/all-MiniLM-L6-v2", "onnx/model_fp16.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
# By Optimum: the repository, the task, and the file of the export.
EXPORTS = {
    "smol": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", "model.onnx"),
    "flan": ("google/flan-t5-small", "text2text-generation-with-past", "encoder_model.onnx"),
    "gpt2": ("distilbert/distilgpt2", "text-generation-with-past", "model.onnx"),
    "dino": ("facebook/dinov2-small", "feature-extraction", "model.onnx"),
}


def workload(name):
    """The paths of a model and its inputs. A name is FAMILY-SIZE, as in kokoro-20."""
    family, size = name.split("-")
    CACHE.mkdir(parents=True, exist_ok=True)
    inputs = CACHE / f"{name}.npz"
    np.savez(inputs, **INPUTS[family.partition("_")[0]](np.random.default_rng(0), int(size)))
    return model_path(family, int(size)), inputs


def model_path(family, size):
    """A file already in the cache folder as FAMILY.onnx is used in place of a download."""
    original, is_converted, _ = family.partition("_half")
    path = CACHE / (f"{family}.onnx" if original in HUB | EXPORTS else f"{family}-{size}.onnx")
    if path.exists():
        return path
    if is_converted:  # as users do it
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(onnx.load(model_path(original, size)))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        model.save_model_to_file(str(path))
        return path
    if family in HUB:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(*HUB[family])
    if family in EXPORTS:
        repository, task, file = EXPORTS[family]
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            subprocess.run(["optimum-cli", "export", "onnx", "--model", repository, "--task", task, folder], check=True)
            return Path(folder, file).rename(path)
    build = Builder()
    outputs = BUILDERS[family](build, size)
    model = build.model(INPUTS[family.partition("_")[0]](build.random, 1), outputs)
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 2e9
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}_data")
    return path


class Builder:
    def __init__(self):
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(1)
        self.output_type = onnx.TensorProto.FLOAT

    def op(self, op, *inputs, more_outputs=(), **attributes):
        name = f"{op}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, [name, *more_outputs], name, **attributes))
        return name

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, fan_in):
        return self.random.standard_normal(shape, np.float32) / np.float32(np.sqrt(fan_in))

    def model(self, examples, outputs):
        """`examples` are inputs of the right types and ranks."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
            for name, value in examples.items()
        ]
        declared = [helper.make_tensor_value_info(name, self.output_type, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "benchmark", inputs, declared)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        while self.constants:  # one by one, since a message over 2 GB cannot be copied
            model.graph.initializer.append(self.constants.pop())
        return model


def chain(build, nodes):
    """Many tiny nodes: the cost per node."""
    value = "x"
    for _ in range(nodes // 4):
        value = build.op("Add", build.op("Mul", build.op("Tanh", build.op("Neg", value)), np.float32(0.6)), "x")
    return [value]


def resnet(build, _):
    """ResNet-18's shape, with random weights."""

    def conv(value, wide, wider, kernel, stride):
        weights = build.weights(wider, wide, kernel, kernel, fan_in=wide * kernel**2)
        return build.op("Conv", value, weights, strides=[stride] * 2, pads=[kernel // 2] * 4)

    value, wide = build.op("Relu", conv("x", 3, 64, 7, 2)), 64
    value = build.op("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for wider in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = wider // wide
        inner = conv(build.op("Relu", conv(value, wide, wider, 3, stride)), wider, wider, 3, 1)
        shortcut = value if stride == 1 else conv(value, wide, wider, 1, stride)
        value, wide = build.op("Relu", build.op("Add", inner, shortcut)), wider
    value = build.op("Flatten", build.op("GlobalAveragePool", value))
    return [build.op("Gemm", value, build.weights(512, 1000, fan_in=512))]


def decoder(build, _):
    """One step of a decoder of distilgpt2's shape over a KV cache, with random weights."""
    width, ones = 768, np.ones(768, np.float32)

    def linear(value, wide, wider):
        return build.op("MatMul", value, build.weights(wide, wider, fan_in=wide))

    def heads(value):
        return build.op("Reshape", linear(value, width, width), np.int64([1, 12, 1, 64]))

    value, outputs = build.op("Gather", build.weights(50257, width, fan_in=1), "token"), []
    for layer in range(6):
        normed = build.op("LayerNormalization", value, ones)
        keys, values = (build.op("Concat", f"past_{kind}_{layer}", heads(normed), axis=2) for kind in "kv")
        scores = build.op("MatMul", heads(normed), build.op("Transpose", keys, perm=[0, 1, 3, 2]))
        mixed = build.op("MatMul", build.op("Softmax", build.op("Div", scores, np.float32(8))), values)
        value = build.op("Add", value, linear(build.op("Reshape", mixed, np.int64([1, 1, width])), width, width))
        hidden = build.op("Relu", linear(build.op("LayerNormalization", value, ones), width, 4 * width))
        value = build.op("Add", value, linear(hidden, 4 * width, width))
        outputs += [keys, values]
    return [linear(value, width, 50257), *outputs]


def layers(build, count):
    """4 MB of weights each, and next to no activations: the cost per weight."""
    value = "x"
    for _ in range(count):
        value = build.op(
            "Add", build.op("Tanh", build.op("MatMul", value, build.weights(1024, 1024, fan_in=4096))), "x"
        )
    return [value]


def llama(build, _, width=2048, hidden=8192, depth=16):
    """Llama 3.2 1B's shape in q4f16, in the ops of ONNX Runtime's model builder, with random weights."""
    contrib, ones, vocabulary = partial(build.op, domain="com.microsoft"), np.ones(width, np.float16), 128_256
    angles = np.outer(np.arange(2048), 5e5 ** -(np.arange(32) / 32))
    tables = [build.constant(np.float16(function(angles))) for function in (np.cos, np.sin)]

    def linear(value, wide, wider):
        nibbles = build.random.integers(1, 16, (2, wider, wide // 32, 16), np.uint8)
        scales = np.full(wider * wide // 32, 0.2 / np.sqrt(wide), np.float16)
        return contrib(
            "MatMulNBits", value, nibbles[0] << 4 | nibbles[1], scales, K=wide, N=wider, bits=4, block_size=32
        )

    def norm(value):
        return build.op("SimplifiedLayerNormalization", value, ones, axis=-1, epsilon=1e-5, stash_type=1)

    value, outputs = build.op("Gather", np.float16(build.weights(vocabulary, width, fan_in=1)), "input_ids"), []
    for layer in range(depth):
        normed, caches = norm(value), [f"present.{layer}.{kind}" for kind in ("key", "value")]
        projected = [linear(normed, width, wider) for wider in (width, 512, 512)]
        heads = {"num_heads": width // 64, "kv_num_heads": 8, "do_rotary": 1}
        mixed = contrib(
            "GroupQueryAttention", *projected, "", "", "last", "total", *tables, more_outputs=caches, **heads
        )
        value = build.op("Add", value, linear(mixed, width, width))
        normed = norm(value)
        gate = linear(normed, width, hidden)
        gated = build.op("Mul", build.op("Mul", gate, build.op("Sigmoid", gate)), linear(normed, width, hidden))
        value = build.op("Add", value, linear(gated, hidden, width))
        outputs += caches
    build.output_type = onnx.TensorProto.FLOAT16
    return [linear(norm(value), width, vocabulary), *outputs]


def _tokens(random, count):
    return {"input_ids": random.integers(1000, 20000, (1, count)), "attention_mask": np.ones((1, count), np.int64)}


def _prompt(layers, heads, random, count):
    names = [f"past_key_values.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    caches = dict.fromkeys(names, np.zeros((1, heads, 0, 64), np.float32))
    return {**_tokens(random, count), "position_ids": np.arange(count)[None], **caches}


_PAST = [f"past_{kind}_{layer}" for layer in range(6) for kind in "kv"]
BUILDERS = {"chain": chain, "resnet": resnet, "decoder": decoder, "layers": layers, "llama": llama}
BUILDERS["llama_4b"] = partial(llama, width=3072, hidden=9216, depth=32)
INPUTS = {
    "minilm": lambda random, n: _tokens(random, n) | {"token_type_ids": np.zeros((1, n), np.int64)},
    "flan": _tokens,
    "smol": partial(_prompt, 30, 3),
    "gpt2": partial(_prompt, 6, 12),
    "dino": lambda random, n: {"pixel_values": random.standard_normal((1, 3, n, n), np.float32)},
    "llama": lambda random, n: {
        "input_ids": random.integers(1000, 20000, (1, n)),
        "last": np.int32([n - 1]),
        "total": np.array(n, np.int32),
    },
    "layers": lambda random, n: {"x": random.standard_normal((4, 1024), np.float32)},
    "piper": lambda random, n: {
        "input": random.integers(1, 100, (1, n)),
        "input_lengths": np.int64([n]),
        "scales": np.float32([0.667, 1, 0.8]),
    },
    "kokoro": lambda random, n: {
        "input_ids": np.pad(random.integers(1, 171, (1, n - 2)), [(0, 0), (1, 1)]),
        "style": np.float32(0.15) * random.standard_normal((1, 256), np.float32),
        "speed": np.float32([1]),
    },
    "chain": lambda random, n: {"x": random.standard_normal(64, np.float32)},
    "resnet": lambda random, n: {"x": random.standard_normal((1, 3, n, n), np.float32)},
    "decoder": lambda random, n: (
        {"token": np.int64([[42]])} | {name: random.standard_normal((1, 12, n, 64), np.float32) for name in _PAST}
    ),
}
