import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import soundfile
from onnx import TensorProto as T
from PIL import Image

from ortdiff import OrtdiffError
from ortdiff.model.inputs import Media, SpecialTokens, Tokenizer, load_inputs
from ortdiff.model.load import load_model
from tests.inputs.test_generated_inputs import merged_decoder, with_inputs
from tests.models import node

WORDS = ["<unk>", "<pad>", "</s>", "hello", "big", "world"]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "<unk>"},
}
TEXT_FILES = {"tokenizer": TOKENIZER, "tokenizer_config": {"pad_token": "<pad>", "model_max_length": 5}}
TEXT_INPUTS = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (T.INT32, ["batch", "length"]))
PIXELS = {"pixel_values": (T.FLOAT, ["batch", 3, "height", "width"])}
WAVEFORM = {"input_values": (T.FLOAT, ["batch", "samples"])}
VIT, WAV2VEC2 = {"image_processor_type": "ViTImageProcessor"}, {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 80, "hop_length": 160, "n_fft": 400}


def saved(folder, declared, name="model.onnx", **files):
    """A model in onnx/, with the files one folder up."""
    proto = with_inputs([node("Identity", next(iter(declared)), "y")], declared) if type(declared) is dict else declared
    (folder / "onnx").mkdir(exist_ok=True)
    onnx.save(proto, folder / "onnx" / name)
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return load_model(folder / "onnx" / name)


def made(model, given=None, **media):
    return load_inputs(model, given, media=Media(**media))


def test_texts_make_a_padded_batch_of_the_declared_type(tmp_path):
    inputs = made(saved(tmp_path, TEXT_INPUTS, **TEXT_FILES), text=["hello big world", "world"])
    (feeds,) = inputs.sets
    np.testing.assert_array_equal(feeds["input_ids"], np.int32([[3, 4, 5], [5, 1, 1]]), strict=True)
    assert feeds["attention_mask"].tolist() == [[1, 1, 1], [1, 0, 0]] and not feeds["token_type_ids"].any()
    assert inputs.generated is None


def test_a_fixed_shape_takes_one_padded_text_at_a_time(tmp_path):
    sets = made(saved(tmp_path, {"tokens": (T.INT64, [1, 3])}, **TEXT_FILES), text=["hello", "big world"]).sets
    assert [feeds["tokens"].tolist() for feeds in sets] == [[[3, 1, 1]], [[4, 5, 1]]]


def test_a_decoder_gets_positions_and_an_empty_cache(tmp_path):
    files = TEXT_FILES | {"tokenizer_config": {"padding_side": "left"}, "config": {"eos_token_id": [2]}}
    inputs = made(saved(tmp_path, merged_decoder("total"), **files), text=["hello big world", "big world"])
    (feeds,) = inputs.sets
    assert feeds["input_ids"].tolist() == [[3, 4, 5], [2, 4, 5]]
    assert feeds["position_ids"].tolist() == [[0, 1, 2], [0, 0, 1]]
    assert feeds["past_key_values.0.key"].shape == (2, 0, 8) and not feeds["use_cache_branch"]
    assert inputs.generated is None


def test_a_decoder_reads_what_its_encoder_makes_of_the_text(tmp_path):
    encoder = with_inputs([node("Gather", "table input_ids", "y")], TEXT_INPUTS, {"table": np.eye(6, dtype="f4")})
    saved(tmp_path, encoder, "encoder_model.onnx", **TEXT_FILES, generation_config={"decoder_start_token_id": 1})
    declared = {
        "input_ids": (T.INT64, ["batch", "steps"]),
        "encoder_attention_mask": (T.INT64, ["batch", "length"]),
        "encoder_hidden_states": (T.FLOAT, ["batch", "length", 6]),
    }
    inputs = made(saved(tmp_path, declared, "decoder_model_merged_q4.onnx"), text=["hello world", "big"])
    (feeds,) = inputs.sets
    assert feeds["input_ids"].tolist() == [[1], [1]] and feeds["encoder_attention_mask"].tolist() == [[1, 1], [1, 0]]
    assert feeds["encoder_hidden_states"].argmax(-1).tolist() == [[3, 5], [4, 1]]
    assert inputs.encoder_sets[0]["input_ids"].tolist() == [[3, 5], [4, 1]]


def test_the_tokenizer_and_the_special_tokens(tmp_path):
    whisper = {"decoder_start_token_id": 7, "forced_decoder_ids": [[1, None], [2, 9]], "lang_to_id": {"<|en|>": 8}}
    files = {"config": {"eos_token_id": 1}, "generation_config": whisper | {"eos_token_id": [2, 0]}}
    tokenizer = Tokenizer(saved(tmp_path, TEXT_INPUTS, **TEXT_FILES, **files).path)
    assert tokenizer.decode(np.array(tokenizer.encode("big world"))) == "big world"
    assert tokenizer.special == SpecialTokens(frozenset({0, 2}), (7, 8, 9))
    assert SpecialTokens.beside(None) == SpecialTokens()


@pytest.mark.parametrize(
    ("files", "text", "given", "message"),
    [
        ({}, "hello", None, "needs tokenizer.json beside"),
        ({"tokenizer": {"model": 3}}, "hello", None, "cannot load .*tokenizer.json"),
        (TEXT_FILES, " ", None, "gives no tokens"),
        (TEXT_FILES, "\udcff", None, "not valid UTF-8"),
        (TEXT_FILES, "big " * 6, None, "has 6 tokens, and the model takes 5"),
        (TEXT_FILES, "big", {"input_ids": [[1]]}, "'input_ids' comes from both"),
    ],
)
def test_text_that_cannot_be_used(tmp_path, files, text, given, message):
    with pytest.raises(OrtdiffError, match=message):
        made(saved(tmp_path, TEXT_INPUTS, **files), given, text=[text])


def test_an_option_that_no_input_takes_and_a_missing_extra(tmp_path, monkeypatch):
    model = saved(tmp_path, TEXT_INPUTS, **TEXT_FILES)
    with pytest.raises(OrtdiffError, match=r"--image is for an input such as 'pixel_values'.*'input_ids'"):
        made(model, image=[tmp_path / "a.png"])
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(OrtdiffError, match=r"pip install 'ortdiff\[hub\]'"):
        made(model, text=["hello"])


def test_the_extra_is_not_imported_until_it_is_needed():
    code = "import sys, ortdiff.model.hub, ortdiff.model.inputs; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"tokenizers", "PIL", "soundfile", "soxr", "huggingface_hub"}.isdisjoint(loaded)


COLOURS = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 255], [255, 255, 0]]])


def test_every_way_of_saving_an_image_gives_the_same_pixels(tmp_path):
    image, exif = Image.fromarray(COLOURS), Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    image.convert("P").save(tmp_path / "palette.png", transparency=bytes([9, 200]))
    Image.fromarray(np.dstack([COLOURS, np.full((2, 3), 7, np.uint8)])).save(tmp_path / "alpha.png")
    Image.fromarray(COLOURS[..., 0].astype(np.uint16) * 0x80).save(tmp_path / "deep.png")
    model = saved(tmp_path, PIXELS, preprocessor_config=VIT | {"do_resize": False, "image_std": [0.5, 0.5, 0.25]})
    inputs = made(model, image=[tmp_path / f"{name}.png" for name in ("turned", "palette", "alpha", "deep")])
    *colour, grey = inputs.sets[0]["pixel_values"]
    np.testing.assert_allclose(colour, [((COLOURS / 255 - 0.5) / [0.5, 0.5, 0.25]).transpose(2, 0, 1)] * 3)
    assert grey.max() == pytest.approx(0, abs=0.01)
    assert inputs.labels == ["turned.png, palette.png and 2 more"]


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm", "twelve bits.pgm"])
def test_an_image_of_more_than_8_bits_keeps_its_greys(tmp_path, name):
    greys = np.array([[0, 64, 128, 255]])
    if name.startswith("twelve"):
        (tmp_path / name).write_bytes(b"P5 4 1 4095 " + (greys * 16 + 8).astype(">u2").tobytes())
    else:
        Image.fromarray((greys * 257).astype(np.uint16)).save(tmp_path / name)
    raw = VIT | dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), False)
    (feeds,) = made(saved(tmp_path, PIXELS, preprocessor_config=raw), image=[tmp_path / name]).sets
    assert feeds["pixel_values"][0, 0].tolist() == greys.tolist()


def test_settings_that_give_no_finite_pixels_are_refused(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "a.png")
    with pytest.raises(OrtdiffError, match="not finite"):
        made(
            saved(tmp_path, PIXELS, preprocessor_config=VIT | {"image_mean": [None, 0, 0]}), image=[tmp_path / "a.png"]
        )


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_an_image_whose_white_is_unknown_is_refused(tmp_path, dtype):
    Image.fromarray(np.eye(4, dtype=dtype)).save(tmp_path / "a.tiff")
    with pytest.raises(OrtdiffError, match="which value is white"):
        made(saved(tmp_path, PIXELS, preprocessor_config=VIT), image=[tmp_path / "a.tiff"])


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("image", {}, "needs preprocessor_config.json"),
        ("image", VIT, "cannot read .* as an image"),
        ("image", VIT | {"do_pad": True}, "does not know the step do_pad"),
        ("image", {"size": 8}, "cannot tell which preprocessor"),
        ("image", {"image_processor_type": "DepthProImageProcessor"}, "and not DepthProImageProcessor; save"),
        ("audio", WAV2VEC2, "it has no 'sampling_rate'"),
        ("audio", WAV2VEC2 | {"sampling_rate": 8000}, "cannot read .* as audio"),
        ("audio", {"feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1}, "and not Encodec"),
    ],
)
def test_files_that_cannot_be_used(tmp_path, kind, settings, message):
    model = saved(tmp_path, PIXELS if kind == "image" else WAVEFORM, preprocessor_config=settings)
    with pytest.raises(OrtdiffError, match=message):
        made(model, **{kind: [model.path]})


def tone(rate, seconds=1.0):
    return np.sin(2 * np.pi * 1000 * np.arange(int(rate * seconds)) / rate)


def test_audio_is_mixed_resampled_and_normalised(tmp_path):
    soundfile.write(tmp_path / "stereo.flac", np.outer(tone(44_100), [0.6, -0.2]), 44_100)
    soundfile.write(tmp_path / "short.wav", tone(16_000, 0.5), 16_000)
    model = saved(tmp_path, WAVEFORM, preprocessor_config=WAV2VEC2 | {"sampling_rate": 16_000})
    inputs = made(model, audio=[tmp_path / "stereo.flac", tmp_path / "short.wav"])
    assert inputs.labels == ["stereo.flac", "short.wav"]
    np.testing.assert_allclose(inputs.sets[0]["input_values"][0, 99:-99], 2**0.5 * tone(16_000)[99:-99], atol=1e-3)


MULTILINGUAL = {
    "decoder_start_token_id": 50,
    "is_multilingual": True,
    "forced_decoder_ids": [[1, None], [2, 61]],
    "lang_to_id": {"<|en|>": 51, "<|fr|>": 52, "<|hi|>": 53},
    "task_to_id": {"translate": 60, "transcribe": 61},
    "no_timestamps_token_id": 70,
}


@pytest.mark.parametrize(
    ("stated", "prompt"),
    [
        ({}, (50, 51, 61, 70)),
        ({"forced_decoder_ids": None}, (50, 51, 61, 70)),
        ({"forced_decoder_ids": [[1, 53], [2, 60], [3, 70]]}, (50, 53, 60, 70)),
        ({"language": "fr"}, (50, 52, 61, 70)),
        ({"language": "<|fr|>", "task": "translate"}, (50, 52, 60, 70)),
        ({"language": "Hindi", "forced_decoder_ids": [[1, 52], [2, 60]]}, (50, 53, 61, 70)),
        ({"task": "translate", "return_timestamps": True}, (50, 51, 60)),
        ({"is_multilingual": False, "forced_decoder_ids": [[1, 70]]}, (50, 70)),
    ],
)
def test_whisper_starts_with_the_language_and_task_of_its_configuration(tmp_path, stated, prompt):
    model = saved(tmp_path, TEXT_INPUTS, generation_config=MULTILINGUAL | stated)
    assert SpecialTokens.beside(model.path).decoder_prompt == prompt


@pytest.mark.parametrize("stated", [{"language": "frensh"}, {"task": "sing"}])
def test_a_language_or_task_that_whisper_lacks_is_refused(tmp_path, stated):
    with pytest.raises(OrtdiffError, match="has no token for the"):
        SpecialTokens.beside(saved(tmp_path, TEXT_INPUTS, generation_config=MULTILINGUAL | stated).path)


def test_a_cross_encoder_gets_pairs_with_their_token_types(tmp_path):
    joined = TOKENIZER | {"post_processor": {"type": "BertProcessing", "sep": ["</s>", 2], "cls": ["<unk>", 0]}}
    model = saved(tmp_path, TEXT_INPUTS, tokenizer=joined, tokenizer_config={"pad_token": "<pad>"})
    (feeds,) = made(model, text=["hello"], text_pair=["big world", "world"]).sets
    assert feeds["input_ids"].tolist() == [[0, 3, 2, 4, 5, 2], [0, 3, 2, 5, 2, 1]]
    assert feeds["token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 0]]
    assert made(model, text=["big", "hello"], text_pair=["world"] * 2).sets[0]["input_ids"][:, 1].tolist() == [4, 3]
    for texts in ([], ["big"] * 2):
        with pytest.raises(OrtdiffError, match="--text-pair needs one --text"):
            made(model, text=texts, text_pair=["world"] * 3)


def test_a_hybrid_model_starts_from_zero_states_and_keeps_one_row_of_logits(tmp_path):
    states = {"past_conv.0": (T.FLOAT, ["batch", 8, 3]), "past_ssm.0": (T.FLOAT, ["batch", 8, 4])}
    nodes = [node("Neg", name, name.replace("past", "present")) for name in states]
    proto = with_inputs(nodes, TEXT_INPUTS | states | {"num_logits_to_keep": (T.INT64, [])})
    proto.graph.output.add(name="present_conv.0")
    model = saved(tmp_path, proto, **TEXT_FILES)
    (feeds,) = made(model, text=["hello world"]).sets
    assert [np.count_nonzero(feeds[name]) for name in states] == [0, 0] and feeds["num_logits_to_keep"] == 1
    assert load_inputs(model, None).sets[0]["past_ssm.0"].all()  # without a prompt it stands for any step
