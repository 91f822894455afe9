"""Every preprocessor that is accepted gives what transformers 4.57 does."""

import json

import numpy as np
import pytest
import soundfile
from onnx import TensorProto as T
from PIL import Image

from ortdiff.model.inputs.audio import EXTRACTORS
from ortdiff.model.inputs.processors import BY_MODEL_TYPE, PROCESSORS
from tests.inputs import processors
from tests.inputs.test_media import PIXELS, WAVEFORM, made, saved

EXPECTED = json.loads(processors.DIGESTS.read_text())
SPECTROGRAM = {"input_features": (T.FLOAT, ["batch", "mels", "frames"])}


@pytest.mark.parametrize("name", processors.CASES)
def test_the_result_is_that_of_transformers(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", processors.resize)
    option, files = processors.CASES[name]
    declared = PIXELS if option == "image" else SPECTROGRAM if "Whisper" in name else WAVEFORM
    model, path = saved(tmp_path, declared, **files), tmp_path / ("a.bmp" if option == "image" else "a.wav")
    for sample, expected in zip(processors.samples(option), EXPECTED[name], strict=True):
        if option == "image":
            Image.fromarray(sample).save(path)
        else:
            soundfile.write(path, sample, processors.RATE, "FLOAT")
        ((values,),) = made(model, **{option: [path]}).sets[0].values()
        np.testing.assert_allclose(processors.digest(values), expected, rtol=0, atol=2e-5)


def test_no_accepted_type_goes_untested():
    assert {kind for kind, _ in processors.IMAGE_SETTINGS} == set(PROCESSORS)
    assert {kind for kind, _ in processors.AUDIO_SETTINGS} == set(EXTRACTORS)
    assert set(BY_MODEL_TYPE) <= set(processors.MODEL_TYPES)
