"""The manual's pages as steps to run, and tiny stand-ins for the files that they name."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import soundfile
from PIL import Image

from tests import decoders
from tests.models import model, node, normal
from tests.probe.visits import write_phones_result

ROOT = Path(__file__).parent.parent
PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
X = normal(1, 4, 8)

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)", re.MULTILINE | re.DOTALL)
_PROGRAMS = (
    r"ortdiff|python3?|pip|pytest|ruff|mypy|npm|sudo|apt(?:-get)?|micromamba|wine\w*|git|export|cd|py|scripts/\S+"
)
_COMMAND = re.compile(rf"(\$ )?(?:[A-Z_]+=\S+ +)*(?:{_PROGRAMS})(?: |$)")


@dataclass
class Step:
    language: str  # "shell" for a command
    text: str
    shown: list[str]  # what the page says that it prints


def steps(page):
    """Fenced blocks, and the commands in indented ones. After `$ `, the lines that follow are the output."""
    found = []
    for language, code, indented in _BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language:
            found.append(Step(language, code, []))
            continue
        shown = []
        for line in (code or indented).replace("\\\n", " ").splitlines():
            line = " ".join(line.split())
            if command := _COMMAND.match(line):
                found.append(Step("shell", line.removeprefix("$ "), []))
                shown = found[-1].shown if command[1] else []
            else:
                shown.append(line)
    return found


def _network(dtype=np.float32, step=None):
    """Healthy, with float32 at both ends. `step` quantises its weights."""
    weights = normal(4, 4, 3, seed=1) / 4
    nodes = [
        node("Cast", "x", "narrow", to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("Conv", "narrow w", "maps", "/decoder/Conv", pads=[1, 1]),
        node("Tanh", "maps", "squashed", "/norm1"),
        node("Neg", "squashed", "negated", "/norm2"),
        node("Cast", "negated", "y", to=onnx.TensorProto.FLOAT),
    ]
    weights = np.round(weights / step) * step if step else weights
    proto = model(nodes, {"x": X}, constants={"w": weights.astype(dtype)})
    return decoders.declared(proto, x=[1, 4, "frames"])


def _save(path, proto, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path)
    if settings:
        (path.parent / "preprocessor_config.json").write_text(json.dumps(settings))


def write_stand_ins(folder, page):
    variants = {"": _network(), "_new": _network(), "_fp16": _network(np.float16)}
    for suffix, proto in (variants | {"_q8": _network(step=1 / 128), "_q4": _network(step=1 / 8)}).items():
        _save(folder / f"model{suffix}.onnx", proto)
    (folder / "samples").mkdir()
    np.save(folder / "x.npy", X)
    for name in ("x", "inputs", "samples/short", "samples/long"):
        np.savez(folder / f"{name}.npz", x=X)
    soundfile.write(folder / "speech.wav", np.sin(np.arange(1600) / 3), 16_000)
    if page in _OWN_FILES:
        _OWN_FILES[page](folder)


def _listener(path):
    nodes = [node("Unsqueeze", "input_values last", "samples"), node("Mul", "samples gains", "last_hidden_state")]
    constants = {"last": np.array([2]), "gains": normal(decoders.WIDTH) / 100}
    proto = decoders.declared(model(nodes, {"input_values": normal(1, 9)}, None, constants), input_values=[1, "length"])
    _save(path, proto, feature_extractor_type="Wav2Vec2FeatureExtractor", sampling_rate=16_000)


def _for_generation(folder):
    for path in (folder / "model.onnx", folder / "onnx/model_q4f16.onnx"):
        _save(path, decoders.decoder())
        decoders.write_tokenizer(path.parent)
    decoders.merged(folder / "onnx")
    _listener(folder / "onnx/encoder_model.onnx")


def _for_inputs(folder):
    _save(folder / "hub/model.onnx", decoders.decoder())
    decoders.write_tokenizer(folder / "hub", pad_token_id=0)
    _listener(folder / "whisper/encoder_model.onnx")
    pixels = model([node("Tanh", "pixel_values", "y")], {"pixel_values": normal(1, 3, 8, 8)})
    _save(
        folder / "dinov2/model.onnx", pixels, image_processor_type="ViTImageProcessor", size={"height": 8, "width": 8}
    )
    Image.effect_mandelbrot((16, 16), (-2, -1, 1, 1), 20).convert("RGB").save(folder / "cat.jpg")

    feeds = {"ids": normal(4), "mask": normal(4, seed=1), "speed": normal(4, seed=2)}
    _save(folder / "model.onnx", model([node("Sum", "ids mask speed", "y")], feeds))
    for name, value in (("ids", feeds["ids"]), ("mask", feeds["mask"]), ("1", feeds["speed"])):
        np.save(folder / f"{name}.npy", value)
    for name in ("short", "long"):
        np.savez(folder / f"{name}.npz", ids=feeds["ids"], mask=feeds["mask"])


def _for_kernels(folder):
    """The page's own snippets are the kernels, so the model has each of their ops."""
    nodes = [node("Tanh", "x", "squashed"), node("Trilu", "squashed", "y")]
    _save(folder / "model.onnx", model(nodes, {"x": X}))


_OWN_FILES = {
    "docs/guides/device.md": write_phones_result,
    "docs/guides/check-your-application.md": lambda to: shutil.copytree(ROOT / "tests/record/format_1", to / "rec"),
    "docs/generate.md": _for_generation,
    "docs/inputs.md": _for_inputs,
    "docs/kernels.md": _for_kernels,
}
