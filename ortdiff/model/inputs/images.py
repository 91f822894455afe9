"""An image file as the pixels that a preprocessor_config.json asks for, in the steps that transformers takes."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import hub_extra
from ortdiff.model.graph import Array
from ortdiff.model.inputs.declared import check_size
from ortdiff.model.inputs.processors import PROCESSORS
from ortdiff.model.inputs.settings import OWN_OUTPUT, Settings

if TYPE_CHECKING:
    from PIL.Image import Image

# These touch no image, or are older names that transformers no longer reads.
_IDLE_STEPS = {"do_convert_annotations", "do_convert_rgb", "do_flip_channels", "do_reduce_labels"}
CONVNEXT_WARPS_FROM = 384
LEVIT_ENLARGES_BY = 256 / 224
YOLOS_PATCH = 16


def read_image(path: Path, kind: str, stated: Settings) -> Array:
    """[channels, height, width], by the processor of this `kind` in `PROCESSORS`."""
    settings = _completed(kind, stated)
    image = _open(path)
    if kind == "Perceiver" and settings["do_center_crop"]:  # first, and by the share that `size` is of `crop_size`
        pairs = zip(_width_and_height(settings["size"]), _width_and_height(settings["crop_size"]), strict=True)
        image = _cropped(image, *(int(size / crop * min(image.size)) for size, crop in pairs))
    if settings["do_resize"]:
        image = _resized(image, kind, settings)
    if kind != "Perceiver" and settings.get("do_center_crop"):
        image = _cropped(image, *_width_and_height(settings["crop_size"]))
    values: Array = np.asarray(image, np.float32)
    if settings["do_rescale"]:
        values = (np.asarray(image) * float(settings["rescale_factor"])).astype(np.float32)
        values -= bool(settings.get("rescale_offset"))
    if settings["do_normalize"]:
        values = (values - np.asarray(settings["image_mean"], np.float32)) / np.asarray(
            settings["image_std"], np.float32
        )
    if settings.get("include_top"):
        values /= np.asarray(settings["image_std"], np.float32)
    if not np.isfinite(values).all():
        raise ValueError("its rescale_factor, image_mean or image_std gives pixels that are not finite")
    channels: Array = values.transpose(2, 0, 1)
    return channels[::-1] if settings.get("do_flip_channel_order") else channels


def _completed(kind: str, stated: Settings) -> Settings:
    """The settings that this processor reads, with its defaults."""
    defaults = PROCESSORS[kind]
    steps = {key for key, value in stated.items() if value and (key.startswith("do_") or key == "pad_size")}
    if unknown := steps - defaults.keys() - _IDLE_STEPS:
        raise OrtdiffError(f"--image does not know the step {min(unknown)} of {kind}'s preprocessor; {OWN_OUTPUT}")
    settings: Settings = {key: stated.get(key, default) for key, default in defaults.items()}
    size = settings["size"]
    if not isinstance(size, dict) and "shortest_edge" in defaults["size"]:
        settings["size"] = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    elif "size" not in stated and "max_size" in settings:
        settings["size"] = {**size, "longest_edge": settings["max_size"]}
    return settings


def _open(path: Path) -> "Image":
    with hub_extra("--image"):
        from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=["PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]) as file:
            image = ImageOps.exif_transpose(file)
        # Converting would clip these at 255. Pillow reads a PGM of over 8 bits as 32, scaled to 16.
        if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its pixels are floats or 32-bit integers, and it does not say which value is white")
        return (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise OrtdiffError(f"cannot read {path} as an image ({error}); save it as PNG or JPEG") from error


def _resized(image: "Image", kind: str, settings: Settings) -> "Image":
    def scaled(width: int, height: int) -> "Image":
        check_size("the resized image", [3, height, width])
        return image.resize((width, height), settings["resample"])

    size = settings["size"]
    if kind in ("ConvNext", "PoolFormer"):
        edge = size["shortest_edge"]
        if kind == "ConvNext" and edge >= CONVNEXT_WARPS_FROM:
            return scaled(edge, edge)
        enlarged = scaled(*_fitted(image.size, int(edge / settings["crop_pct"])))
        return _cropped(enlarged, edge, edge) if kind == "ConvNext" else enlarged
    if isinstance(size, dict) and "shortest_edge" in size:
        if "shortest_edge" not in PROCESSORS[kind]["size"] and kind != "RTDetr":
            raise ValueError(f"{kind}'s preprocessor needs a size with a height and a width")
        edge = int(LEVIT_ENLARGES_BY * size["shortest_edge"]) if kind == "Levit" else size["shortest_edge"]
        width, height = _fitted(image.size, edge, size.get("longest_edge") if "do_pad" in settings else None)
        step = YOLOS_PATCH if kind == "Yolos" else 1
        return scaled(width - width % step, height - height % step)
    scales = [wanted / own for wanted, own in zip(_width_and_height(size), image.size, strict=True)]
    if settings.get("keep_aspect_ratio"):
        scales = [min(reversed(scales), key=lambda scale: abs(1 - scale))] * 2
    step = settings.get("ensure_multiple_of", 1)
    return scaled(*(round(scale * own / step) * step for scale, own in zip(scales, image.size, strict=True)))


def _fitted(size: tuple[int, int], shortest: int, longest: int | None = None) -> tuple[int, int]:
    short, long = sorted(size)
    edge = longest * short / long if longest and long / short * shortest > longest else shortest
    edges = round(edge), long if round(edge) == short else int(edge * long / short)
    return edges if size[0] <= size[1] else edges[::-1]


def _width_and_height(size: int | dict[str, int]) -> tuple[int, int]:
    return (size["width"], size["height"]) if isinstance(size, dict) else (size, size)


def _cropped(image: "Image", width: int, height: int) -> "Image":
    """The centre; zeros surround an image that is too small."""
    check_size("the cropped image", [3, height, width])
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
