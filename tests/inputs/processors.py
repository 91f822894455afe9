"""Preprocessor settings and files to try them on, and a digest of what transformers makes of each.

With transformers and torch installed, `python -m tests.inputs.processors` writes processors.json anew.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

DIGESTS = Path(__file__).with_suffix(".json")
SHAPES = [(97, 61), (45, 131), (64, 64)]  # of the images
RATE = 16_000

WARPED = "Beit Blip DeiT DPT EfficientNet OwlViT Perceiver Pvt RTDetr Segformer Siglip ViT".split()  # noqa: SIM905
BY_EDGE = "Bit CLIP ConvNext Levit MobileNetV1 MobileNetV2 MobileViT PoolFormer".split()  # noqa: SIM905
DETECTORS = ["ConditionalDetr", "DeformableDetr", "Detr", "GroundingDino", "Yolos"]
OBLONG, CROP = {"height": 40, "width": 56}, {"do_center_crop": True, "crop_size": {"height": 50, "width": 35}}

IMAGE_SETTINGS = [
    *((kind, {}) for kind in WARPED + BY_EDGE + DETECTORS),
    *((kind, {"size": 48, "resample": 1}) for kind in WARPED + BY_EDGE + DETECTORS if kind not in ("RTDetr", "Siglip")),
    *((kind, {"size": OBLONG}) for kind in [*WARPED, *DETECTORS, "Bit", "ChineseCLIP", "CLIP", "Levit", "MobileNetV2"]),
    *((kind, {"size": {"shortest_edge": 42}} | CROP) for kind in BY_EDGE if kind != "ConvNext"),
    *((kind, {"size": {"shortest_edge": 61, "longest_edge": 100}}) for kind in [*DETECTORS, "RTDetr"]),
    *((kind, {"size": 64, "max_size": 90}) for kind in DETECTORS),
    *((kind, {"size": OBLONG} | CROP) for kind in ("Beit", "DeiT", "EfficientNet", "OwlViT", "Perceiver")),
    ("ConvNext", {"size": 40, "crop_pct": 0.7}),
    ("DPT", {"size": 70, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
    ("EfficientNet", {"size": 32, "do_normalize": False, "image_std": [0.4, 0.5, 0.6]}),
    ("CLIP", {"do_center_crop": None, "image_mean": None}),
    ("MobileViT", {"do_flip_channel_order": False}),
    ("RTDetr", {"size": OBLONG, "do_normalize": True}),
    ("ViT", {"do_resize": False, "do_rescale": False, "image_mean": [1, 2, 3]}),
]
MODEL_TYPES = ["convnextv2", "cvt", "regnet", "resnet", "swin", "swinv2", "vit_mae", "vit_msn", "depth_anything"]
MODEL_TYPES += ["dinov2", "table-transformer", "vit", "mobilenet_v2", "conditional_detr"]
WHISPER = {"feature_size": 80, "hop_length": 160, "n_fft": 400, "sampling_rate": RATE}
AUDIO_SETTINGS = [
    ("Wav2Vec2", {"sampling_rate": RATE}),
    ("Wav2Vec2", {"sampling_rate": RATE, "do_normalize": False}),
    ("Whisper", WHISPER),
    ("Whisper", WHISPER | {"feature_size": 128, "chunk_length": 1}),
]

# By name: the option, and the files beside the model.
CASES = {
    **{
        f"{kind} {stated}": (
            "image",
            {"preprocessor_config": {"image_processor_type": f"{kind}ImageProcessor"} | stated},
        )
        for kind, stated in IMAGE_SETTINGS
    },
    **{name: ("image", {"preprocessor_config": {"size": 48}, "config": {"model_type": name}}) for name in MODEL_TYPES},
    **{
        f"{kind} {stated}": (
            "audio",
            {"preprocessor_config": {"feature_extractor_type": f"{kind}FeatureExtractor"} | stated},
        )
        for kind, stated in AUDIO_SETTINGS
    },
    "hubert": ("audio", {"preprocessor_config": {"sampling_rate": RATE}, "config": {"model_type": "hubert"}}),
}


def noise(*shape):
    """In [0, 1), and the same under every release of numpy."""
    return (np.arange(1, np.prod(shape) + 1, dtype=np.uint64) ** 2 * 2654435761 % 1009 / 1009).reshape(shape)


def samples(option):
    if option == "audio":
        return [(0.3 * np.sin(np.arange(20_000) / 7) + 0.1 * noise(20_000)).astype(np.float32)]
    return [(256 * noise(*shape, 3)).astype(np.uint8) for shape in SHAPES]


def resize(image, size, resample, reducing_gap=None):
    """In place of Pillow's, on both sides: its last bit differs between releases. The filter leaves a mark."""
    from PIL import Image

    rows, columns = (np.arange(new) * old // new for new, old in zip(size[::-1], image.size[::-1], strict=True))
    return Image.fromarray(np.asarray(image)[rows][:, columns] + np.uint8(int(resample)))


def digest(values):
    """Its shape, its mean, and a sum to which each element's place matters."""
    weights = noise(*values.shape) - 0.5
    return [*values.shape, float(values.mean(dtype=float)), float((values * weights).sum() / values.size**0.5)]


def _by_transformers(option, files):
    from PIL import Image
    from transformers import AutoFeatureExtractor, AutoImageProcessor

    Image.Image.resize = resize
    with tempfile.TemporaryDirectory() as folder:
        for stem, content in files.items():
            Path(folder, f"{stem}.json").write_text(json.dumps(content))
        if option == "audio":
            made = AutoFeatureExtractor.from_pretrained(folder)(samples(option), sampling_rate=RATE)
            return [np.asarray(next(iter(made.values()))[0])]
        process = AutoImageProcessor.from_pretrained(folder, use_fast=False)
        return [np.asarray(process(Image.fromarray(pixels))["pixel_values"][0]) for pixels in samples(option)]


if __name__ == "__main__":
    rows = {
        name: [np.round(digest(each), 6).tolist() for each in _by_transformers(*case)] for name, case in CASES.items()
    }
    DIGESTS.write_text("{\n" + ",\n".join(f"{json.dumps(name)}: {row}" for name, row in rows.items()) + "\n}\n")
