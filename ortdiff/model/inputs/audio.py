"""An audio file as the waveform or spectrogram that a preprocessor_config.json asks for."""

from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.companions import hub_extra
from ortdiff.model.graph import Array
from ortdiff.model.inputs.declared import check_size
from ortdiff.model.inputs.settings import OWN_OUTPUT, Settings

EXTRACTORS = ("Wav2Vec2", "Whisper")  # tests/inputs/test_processors.py holds each to transformers' own result
AUDIO_BY_MODEL_TYPE = dict.fromkeys(
    ("data2vec-audio", "hubert", "sew", "sew-d", "unispeech", "unispeech-sat", "wav2vec2-conformer", "wavlm"),
    "Wav2Vec2",
)
WHISPER_TOP_HERTZ = 8000
# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and then gains a factor of 6.4 every 27 mels.
KNEE_HERTZ, KNEE_MELS, LOG_PER_MEL = 1000, 15, np.log(6.4) / 27


def read_audio(path: Path, kind: str, settings: Settings, notes: list[str]) -> Array:
    """[samples] for wav2vec2 and its kin; [mels, frames] for Whisper."""
    if settings.get("dither") or (kind == "Wav2Vec2" and settings.get("feature_size", 1) != 1):
        raise OrtdiffError(f"--audio adds no dither, and makes waveforms of one channel; {OWN_OUTPUT}")
    rate = settings["sampling_rate"]
    samples = _mono(path, rate)
    if kind == "Whisper":
        seconds = settings.get("chunk_length", 30)
        check_size("the spectrogram", [seconds * rate // settings["hop_length"], settings["n_fft"]])
        if samples.size > seconds * rate:
            notes.append(f"Whisper hears the first {seconds} of the {samples.size / rate:,.0f} seconds of {path.name}.")
        samples = samples[: seconds * rate]
        return _log_mel(np.pad(samples, (0, seconds * rate - samples.size)), settings)
    if settings.get("do_normalize", True):
        return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))
    return samples


def _mono(path: Path, rate: int) -> Array:
    with hub_extra("--audio"):
        import soundfile
        import soxr

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            check_size(str(path), [file.frames * max(rate, file.samplerate) // file.samplerate, file.channels])
            samples, own_rate = file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate
    except (OSError, soundfile.LibsndfileError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
        raise OrtdiffError(f"cannot read {path} as audio ({reason}); save it as WAV, FLAC, Ogg or MP3") from error
    if not samples.size:
        raise OrtdiffError(f"{path} holds no samples")
    return np.asarray(samples if own_rate == rate else soxr.resample(samples, own_rate, rate))


def _log_mel(samples: Array, settings: Settings) -> Array:
    """Whisper's: Hann windows centred on each hop, 80 dB of range, and scaled to about ±1."""
    width, hop = settings["n_fft"], settings["hop_length"]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, width // 2, "reflect"), width)[::hop][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(width + 1)[:-1])) ** 2
    filters = _mel_filters(settings["feature_size"], np.fft.rfftfreq(width, 1 / settings["sampling_rate"]))
    bels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.asarray((np.maximum(bels, bels.max() - 8) + 4) / 4, np.float32)


def _mel_filters(count: int, hertz: Array) -> Array:
    """Triangles of equal area, [count, frequencies]."""
    mels = np.linspace(0, KNEE_MELS + np.log(WHISPER_TOP_HERTZ / KNEE_HERTZ) / LOG_PER_MEL, count + 2)
    corners = KNEE_HERTZ * np.where(mels < KNEE_MELS, mels / KNEE_MELS, np.exp((mels - KNEE_MELS) * LOG_PER_MEL))
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(hertz, three, [0, 2 / (three[2] - three[0]), 0]) for three in triangles])
