"""The image processors of transformers that ortdiff follows, and what each does where its settings are silent.

tests/inputs/test_processors.py holds each to transformers' own result. Any other type is refused, since pixels that are
almost what the application feeds would pass for real ones.
"""

from collections.abc import Mapping

from ortdiff.model.inputs.settings import Settings

BILINEAR, BICUBIC, NEAREST = 2, 3, 0

_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}


def _square(size: int, resample: int, colours: Mapping[str, object], crop: int = 0, **others: object) -> Settings:
    """Only a processor that has a `crop` knows that step."""
    steps = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True, **colours}
    cropping = {"do_center_crop": True, "crop_size": crop} if crop else {}
    return {"size": {"height": size, "width": size}, "resample": resample, **steps, **cropping, **others}


def _by_edge(size: int, resample: int, colours: Mapping[str, object], crop: int = 0, **others: object) -> Settings:
    """Such a processor also takes a `size` of one number for the shortest edge."""
    return _square(size, resample, colours, crop, **others) | {"size": {"shortest_edge": size}}


_CLIP = _by_edge(224, BICUBIC, _OPENAI, 224)
_MOBILENET = _by_edge(256, BILINEAR, _HALF, 224)
# They pad to the largest image of a batch, and ours have one size.
_DETR = _by_edge(800, BILINEAR, _IMAGENET, do_pad=True, max_size=1333)

PROCESSORS: dict[str, Settings] = {
    "Beit": _square(256, BICUBIC, _HALF, 224),
    "Bit": _CLIP,
    "Blip": _square(384, BICUBIC, _OPENAI),
    "ChineseCLIP": _square(224, BICUBIC, _OPENAI, 224),
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": _by_edge(384, BILINEAR, _HALF, crop_pct=224 / 256),
    "DeformableDetr": _DETR,
    "DeiT": _square(256, BICUBIC, _HALF, 224),
    "Detr": _DETR,
    "DPT": _square(384, BICUBIC, _HALF, keep_aspect_ratio=False, ensure_multiple_of=1),
    "EfficientNet": _square(346, NEAREST, _HALF, 289, do_center_crop=False, rescale_offset=False, include_top=True),
    "GroundingDino": _DETR,
    "Levit": _by_edge(224, BICUBIC, _IMAGENET, 224),
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": _by_edge(224, BILINEAR, {}, 256, do_normalize=False, do_flip_channel_order=True),
    "OwlViT": _square(768, BICUBIC, _OPENAI, 768, do_center_crop=False),
    "Perceiver": _square(224, BICUBIC, _IMAGENET, 256),
    "PoolFormer": _by_edge(224, BICUBIC, _IMAGENET, 224, crop_pct=0.9),
    "Pvt": _square(224, BILINEAR, _IMAGENET),
    "RTDetr": _square(640, BILINEAR, _IMAGENET, do_normalize=False, do_pad=False),
    "Segformer": _square(512, BILINEAR, _IMAGENET),
    "Siglip": _square(224, BICUBIC, _HALF),
    "ViT": _square(224, BILINEAR, _HALF),
    "Yolos": _DETR,
}

# Older files name no type. It then goes by the model's, which is the processor's own name or one of these.
BY_MODEL_TYPE = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("swin", "swinv2", "vit_mae", "vit_msn"), "ViT"),
    "depth_anything": "DPT",
    "dinov2": "Bit",
    "table-transformer": "Detr",
}
