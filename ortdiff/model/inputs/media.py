"""Feeds from text, images and audio, made as the model's own tokenizer and preprocessor make them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs.audio import AUDIO_BY_MODEL_TYPE, EXTRACTORS, read_audio
from ortdiff.model.inputs.conform import conform
from ortdiff.model.inputs.declared import Declared, declared_inputs
from ortdiff.model.inputs.decoders import encoder_beside
from ortdiff.model.inputs.images import read_image
from ortdiff.model.inputs.processors import BY_MODEL_TYPE, PROCESSORS
from ortdiff.model.inputs.settings import preprocessor, processor_kind
from ortdiff.model.inputs.sources import Entry, InputSet
from ortdiff.model.inputs.tokenizer import SpecialTokens, Text, Tokenizer
from ortdiff.model.load import load_model
from ortdiff.text import listed, shape_text

ENCODER_STATES = "encoder_hidden_states"


@dataclass(frozen=True)
class Media:
    text: Sequence[str] = ()
    image: Sequence[Path] = ()
    audio: Sequence[Path] = ()
    text_pair: Sequence[str] = ()  # a second text for each, as a cross-encoder takes; one text may have several

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def texts(self) -> Sequence[Text]:
        if not self.text_pair:
            return self.text
        if len(self.text) not in (1, len(self.text_pair)):
            counts = f"there are {len(self.text)} for {len(self.text_pair)}"
            raise OrtdiffError(f"--text-pair needs one --text, or one for each pair, and {counts}")
        return list(zip(itertools.cycle(self.text), self.text_pair))


@dataclass
class MediaSet(InputSet):
    encoder_feeds: dict[str, Value] = field(default_factory=dict)  # where the media are for the encoder


def media_sets(model: Model, media: Media, notes: list[str]) -> list[MediaSet]:
    """One batch where the model and the sizes allow it, and else a set for each text or file."""
    if encoder := encoder_beside(model):
        return _through_encoder(model, encoder, media, notes)
    reader = _Reader(model, notes)
    kinds = filter(None, [reader.texts(media.texts()), reader.images(media.image), reader.audio(media.audio)])
    sets = [
        MediaSet(
            {name: value for part in parts for name, value in part.feeds.items()},
            ", ".join(part.label for part in parts if part.label) or None,
        )
        for parts in itertools.product(*kinds)
    ]
    shapes = [f"{name} {shape_text(tensor(value).shape)}" for name, value in sets[0].feeds.items()]
    given = " and ".join(kind for kind in ("text", "image", "audio") if getattr(media, kind))
    notes.append(f"From your {given}: {listed(shapes)}.")
    return sets


class _Reader:
    def __init__(self, model: Model, notes: list[str]) -> None:
        self._path, self._notes = model.path, notes
        self._declared = {name: item for name, item in declared_inputs(model).items() if name in model.graph.inputs}

    def texts(self, texts: Sequence[Text]) -> list[InputSet]:
        if not texts:
            return []
        ids = self._input("--text", ["input_ids"], lambda item: item.dtype.kind in "iu" and len(item.shape or ()) == 2)
        tokenizer = Tokenizer(self._path)
        length = ids.shape[-1] if ids.shape and isinstance(ids.shape[-1], int) else None
        batches = [texts] if _takes_batch(ids, len(texts)) else [[text] for text in texts]
        encoded = (tokenizer.batch(batch, length) for batch in batches)
        return [
            InputSet(_conformed(arrays | {ids.name: arrays["input_ids"]}, self._declared, "--text"))
            for arrays in encoded
        ]

    def images(self, paths: Sequence[Path]) -> list[InputSet]:
        if not paths:
            return []
        pixels = self._input("--image", ["pixel_values"], lambda item: _is_float(item) and len(item.shape or ()) == 4)
        with preprocessor(self._path, "image_processor", "--image") as settings:
            kind = processor_kind(self._path, settings, "--image", PROCESSORS, BY_MODEL_TYPE)
            arrays = [read_image(Path(path), kind, settings) for path in paths]
        return self._batched(pixels, paths, arrays, "pixel_mask")

    def audio(self, paths: Sequence[Path]) -> list[InputSet]:
        if not paths:
            return []
        names = ["input_features", "input_values"]
        sound = self._input("--audio", names, lambda item: _is_float(item) and len(item.shape or ()) in (2, 3))
        with preprocessor(self._path, "feature_extractor", "--audio") as settings:
            kind = processor_kind(self._path, settings, "--audio", EXTRACTORS, AUDIO_BY_MODEL_TYPE)
            arrays = [read_audio(Path(path), kind, settings, self._notes) for path in paths]
        return self._batched(sound, paths, arrays, "" if "input_ids" in self._declared else "attention_mask")

    def _input(self, option: str, names: Sequence[str], suits: Callable[[Declared], bool]) -> Declared:
        """The input with the usual name, or else the only one that could be meant."""
        found = [self._declared[name] for name in names if name in self._declared] or [
            item
            for name, item in self._declared.items()
            if suits(item) and not any(word in name for word in ("mask", "position", "type", "past", "encoder"))
        ]
        if len(found) != 1:
            advice = "; put its encoder_model.onnx beside it" if ENCODER_STATES in self._declared else ""
            takes = listed([f"{name!r} ({item})" for name, item in self._declared.items()]) or "no inputs"
            raise OrtdiffError(f"{option} is for an input such as {names[0]!r}, and the model takes {takes}{advice}")
        return found[0]

    def _batched(self, declared: Declared, paths: Sequence[Path], arrays: list[Array], mask: str) -> list[InputSet]:
        together = _takes_batch(declared, len(arrays)) and len({array.shape for array in arrays}) == 1
        sets = []
        for group in [slice(None)] if together else [slice(at, at + 1) for at in range(len(arrays))]:
            batch, label = np.stack(arrays[group]), listed([Path(path).name for path in paths[group]], 2)
            values = {declared.name: batch}
            if mask in self._declared and (shape := self._declared[mask].shape):
                own = (len(batch), *batch.shape[1 - len(shape) :])
                values[mask] = np.ones([a if isinstance(a, int) else b for a, b in zip(shape, own, strict=False)])
            sets.append(InputSet(_conformed(values, self._declared, label), label))
        return sets


def _through_encoder(decoder: Model, path: Path, media: Media, notes: list[str]) -> list[MediaSet]:
    """The decoder's first step: its start tokens, and what the encoder makes of the media on the CPU."""
    declared, prompt = declared_inputs(decoder), SpecialTokens.beside(path).decoder_prompt
    if not prompt:
        raise OrtdiffError(f"a config.json or generation_config.json beside {path} must give decoder_start_token_id")
    sets = media_sets(load_model(path), media, notes)
    takes_states = ENCODER_STATES in declared
    for each in sets:
        each.encoder_feeds = each.feeds
        rows = len(tensor(next(iter(each.feeds.values()))))
        ids = np.tile(prompt if takes_states else prompt[:1], (rows, 1))
        values = {"input_ids": ids, "decoder_input_ids": ids}
        if "attention_mask" in each.feeds:
            values["encoder_attention_mask"] = tensor(each.feeds["attention_mask"])
        if takes_states:
            values[ENCODER_STATES] = _encode(path, each.feeds)
        each.feeds = _conformed(values, declared, path.name)
    notes.append(
        f"The decoder reads what {path.name} makes of that on the CPU."
        if takes_states
        else "This decoder does not read the encoder's output; give the merged decoder to check it on your input."
    )
    return sets


def _encode(path: Path, feeds: Mapping[str, Value]) -> Array:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        return np.asarray(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)[0])
    except Exception as error:  # its errors share no base class
        raise OrtdiffError(f"the encoder {path} does not run on the CPU: {error}") from error


def _conformed(values: Mapping[str, Array], declared: Mapping[str, Declared], origin: str) -> dict[str, Value]:
    """Those of the values that the model takes."""
    return {name: conform(Entry(value, origin), declared[name]) for name, value in values.items() if name in declared}


def _takes_batch(declared: Declared, rows: int) -> bool:
    return not declared.shape or isinstance(declared.shape[0], str) or declared.shape[0] == rows


def _is_float(declared: Declared) -> bool:
    return declared.dtype.kind == "f"
