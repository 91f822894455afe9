"""An image file as the pixels that a preprocessor_config.json asks for, in the steps that transformers takes."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import hub_extra
from ortdiff.model.graph import Array
from ortdiff.model.inputs.declared import check_size
from ortdiff.model.inputs.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image

STEPS = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb", "do_flip_channel_order"}
STEPS |= {"do_convert_annotations", "do_reduce_labels"}  # these touch no image
DETECTORS = "Detr|Yolos"
KEEP_THEIR_ASPECT = f"CLIP|Bit|ConvNext|MobileNet|MobileViT|{DETECTORS}"  # where `size` is one number
BILINEAR = 2
CONVNEXT_WARPS_FROM = 384


def read_image(path: Path, settings: Settings) -> Array:
    """[channels, height, width]."""
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type") or ""
    _refuse_unknown_steps(settings, kind)
    image = _open(path)
    if settings.get("do_resize", "size" in settings):
        image = _resized(image, settings, kind)
    if settings.get("do_center_crop"):
        image = _cropped(image, *_width_and_height(settings["crop_size"]))
    pixels = np.asarray(image)
    scale = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    values = (pixels * float(scale)).astype(np.float32)
    if settings.get("do_normalize", "image_mean" in settings):
        values = (values - np.asarray(settings["image_mean"], np.float32)) / np.asarray(
            settings["image_std"], np.float32
        )
    channels: Array = values.transpose(2, 0, 1)
    return channels[::-1] if settings.get("do_flip_channel_order") else channels


def _refuse_unknown_steps(settings: Settings, kind: str) -> None:
    """Pixels that are almost what the application feeds would pass for real ones."""
    unknown = {key for key, value in settings.items() if key.startswith("do_") and value} - STEPS
    unknown |= {key for key in ("size_divisor", "pad_size", "rescale_offset", "merge_size") if settings.get(key)}
    if re.search(DETECTORS, kind):
        unknown.discard("do_pad")  # to the largest of a batch, and ours have one size
    if unknown:
        raise OrtdiffError(
            f"--image does not know the step {min(unknown)} of {kind or 'this preprocessor'}; "
            "save the preprocessor's output with np.savez and give it with --inputs"
        )


def _open(path: Path) -> "Image":
    with hub_extra("--image"):
        from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=["PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # converting would clip it at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise OrtdiffError(f"cannot read {path} as an image ({error}); save it as PNG or JPEG") from error


def _resized(image: "Image", settings: Settings, kind: str) -> "Image":
    size = settings["size"]
    if not isinstance(size, dict) and re.search(KEEP_THEIR_ASPECT, kind):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}

    def scaled(width: int, height: int) -> "Image":
        check_size("the resized image", [3, height, width])
        return image.resize((width, height), settings.get("resample", BILINEAR))

    if isinstance(size, dict) and "shortest_edge" in size:
        edge = size["shortest_edge"]
        if "crop_pct" not in settings:
            return scaled(*_fitted(image.size, edge, size.get("longest_edge")))
        if edge >= CONVNEXT_WARPS_FROM:
            return scaled(edge, edge)
        return _cropped(scaled(*_fitted(image.size, int(edge / settings["crop_pct"]))), edge, edge)
    scales = [wanted / own for wanted, own in zip(_width_and_height(size), image.size, strict=True)]
    if settings.get("keep_aspect_ratio"):
        scales = [min(reversed(scales), key=lambda scale: abs(1 - scale))] * 2
    step = settings.get("ensure_multiple_of", 1)
    return scaled(*(round(scale * own / step) * step for scale, own in zip(scales, image.size, strict=True)))


def _fitted(size: tuple[int, int], shortest: int, longest: int | None = None) -> tuple[int, int]:
    short, long = sorted(size)
    edge = shortest if longest is None else min(shortest, longest * short / long)
    edges = round(edge), int(edge * long / short)
    return edges if size[0] <= size[1] else edges[::-1]


def _width_and_height(size: int | dict[str, int]) -> tuple[int, int]:
    return (size["width"], size["height"]) if isinstance(size, dict) else (size, size)


def _cropped(image: "Image", width: int, height: int) -> "Image":
    """The centre; zeros surround an image that is too small."""
    check_size("the cropped image", [3, height, width])
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
