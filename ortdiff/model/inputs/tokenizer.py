"""Text to token ids and back, with the tokenizer that lies beside a model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import find, hub_extra, missing
from ortdiff.model.graph import Array
from ortdiff.model.inputs.settings import read_settings
from ortdiff.model.inputs.whisper import language_and_task

Text: TypeAlias = str | tuple[str, str]


@dataclass(frozen=True)
class SpecialTokens:
    """What a model's configuration says about decoding. It needs no tokenizer, and any of it may be absent."""

    end: frozenset[int] = frozenset()  # each of these ends the text
    decoder_prompt: tuple[int, ...] = ()  # what an encoder's decoder begins with: the start token, then forced ones
    pad: int | None = None

    @classmethod
    def beside(cls, model: Path | None) -> "SpecialTokens":
        settings = _model_settings(model)
        try:
            end = frozenset(map(int, np.ravel(settings.get("eos_token_id", []))))
            pad = int(settings["pad_token_id"]) if "pad_token_id" in settings else None
            return cls(end, tuple(map(int, _decoder_prompt(settings, model))), pad)
        except (TypeError, ValueError, KeyError) as error:
            raise OrtdiffError(f"the configuration beside {model} has a token id that is no number: {error}") from error


def context_length(model: Path | None) -> int | None:
    """The most tokens that the model's configuration promises."""
    settings = _model_settings(model)
    keys = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions")
    return next((settings[key] for key in keys if isinstance(settings.get(key), int) and settings[key] > 0), None)


def shares_cache_buffers(model: Path | None) -> bool:
    """Whether onnxruntime-genai would give each cache one buffer, as both the past and the present."""
    search = read_settings(model, "genai_config.json").get("search")
    return isinstance(search, dict) and bool(search.get("past_present_share_buffer"))


def _model_settings(model: Path | None) -> dict[str, Any]:
    return {
        **read_settings(model, "genai_config.json").get("model", {}),
        **read_settings(model, "config.json"),
        **read_settings(model, "generation_config.json"),
    }


def _decoder_prompt(settings: dict[str, Any], model: Path | None) -> list[int]:
    if "decoder_start_token_id" not in settings:
        return []
    if settings.get("is_multilingual", "lang_to_id" in settings) or settings.keys() & {"language", "task"}:
        forced = language_and_task(settings, model)
    else:
        forced = [token for _, token in settings.get("forced_decoder_ids", [])]
    forced += [settings[key] for key in ("forced_bos_token_id", "no_timestamps_token_id") if key in settings]
    left_out = settings.get("no_timestamps_token_id") if settings.get("return_timestamps") else None
    return [settings["decoder_start_token_id"], *(token for token in dict.fromkeys(forced) if token != left_out)]


class Tokenizer:
    def __init__(self, model: Path | None) -> None:
        """`model` is the path of the ONNX file."""
        if find(model, "tokenizer.json") is None:
            raise missing(model, "tokenizer.json", "--text")
        with hub_extra("--text"):
            import tokenizers

        self.special = SpecialTokens.beside(model)
        self._settings = read_settings(model, "tokenizer_config.json")
        description = read_settings(model, "tokenizer.json")
        # The file keeps the padding and truncation of whoever saved it, which transformers ignores too.
        self._saved_padding = description.pop("padding", {})
        description.pop("truncation", None)
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
            # transformers holds many environments below tokenizers 1.0, which has no such step.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # the library raises no narrower type
            raise OrtdiffError(f"cannot load {find(model, 'tokenizer.json')}: {error}") from error

    @staticmethod
    def is_installed() -> bool:
        return find_spec("tokenizers") is not None

    def encode(self, text: str) -> list[int]:
        """With the special tokens that the tokenizer adds, and no chat template."""
        return list(self._encoding(text).ids)

    def decode(self, ids: Sequence[int], *, skip_special: bool = True) -> str:
        return str(self._tokenizer.decode([int(token) for token in ids], skip_special_tokens=skip_special))

    def batch(self, texts: Sequence[Text], length: int | None = None) -> dict[str, Array]:
        """Ids, token types, mask and positions, padded to `length` or else to the longest text."""
        encodings = [self._encoding(text) for text in texts]
        longest = max(len(encoding.ids) for encoding in encodings)
        limit = length or self._settings.get("model_max_length", longest)
        if longest > limit:
            raise OrtdiffError(f"a --text has {longest:,} tokens, and the model takes {int(limit):,}; shorten it")
        ids = np.full((len(texts), length or longest), self._pad_id(), np.int64)
        types, mask = np.zeros_like(ids), np.zeros_like(ids)
        for row, encoding in enumerate(encodings):
            count = len(encoding.ids)
            span = slice(-count, None) if self._settings.get("padding_side") == "left" else slice(count)
            ids[row, span], types[row, span], mask[row, span] = encoding.ids, encoding.type_ids, 1
        positions = (mask.cumsum(axis=1) - 1) * mask
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": mask, "position_ids": positions}

    def _encoding(self, text: Text) -> Any:
        for option, part in zip(("--text", "--text-pair"), [text] if isinstance(text, str) else text, strict=False):
            try:
                part.encode()
            except UnicodeEncodeError:
                raise OrtdiffError(f"{option} {part[:40]!r} is not valid UTF-8") from None
        (encoding,) = self._tokenizer.encode_batch([text])  # the one call that takes a pair in every release
        if not encoding.ids:
            raise OrtdiffError(f"--text {text[:40]!r} gives no tokens")
        return encoding

    def _pad_id(self) -> int:
        token = self._settings.get("pad_token")
        token = token.get("content") if isinstance(token, dict) else token
        named = self._tokenizer.token_to_id(token) if isinstance(token, str) else None
        choices = named, self._saved_padding.get("pad_id"), self.special.pad, min(self.special.end, default=0)
        return next(int(choice) for choice in choices if choice is not None and choice >= 0)
