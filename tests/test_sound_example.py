import re
import sys

import numpy as np
import pytest
import soundfile

import classify_sound
from kit.data import values
from kit.models import Graph, const, result
from support.metadata import AXIS_LABELS, described, with_metadata


@pytest.fixture
def tone_model(tmp_path):
    """Saves a model like YAMNet, with its input and metadata, whose classes are three pitches."""
    graph = Graph()
    frames = graph.op("RESHAPE", values((15600,)), [39, 1, 400])
    spectra = graph.op("RFFT2D", frames, [1, 512], out=result("complex64"))
    sizes = graph.op("MEAN", graph.op("COMPLEX_ABS", spectra, out=result()), [0, 1])
    graph.op("MUL", graph.op("GATHER", sizes, [16, 64, 160]), const(1 / 200, np.float32))
    path = tmp_path / "tones.tflite"
    outputs, files = [described(files={"l.txt": AXIS_LABELS})], {"l.txt": "500 Hz\n2 kHz\n5 kHz\n"}
    path.write_bytes(with_metadata(graph, [described()], outputs, files))
    return path


def tone(pitch, rate, seconds=0.975):
    return np.sin(2 * np.pi * pitch * np.arange(round(rate * seconds)) / rate) / 2


def classify(sound, model, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(sound), "--model", str(model)])
    classify_sound.main()


def test_sounds_are_named_clip_by_clip(tone_model, tmp_path, monkeypatch, capsys):
    soundfile.write(tmp_path / "a.wav", [*tone(2000, 44100), *tone(500, 44100, 0.5)], 44100)
    classify(tmp_path / "a.wav", tone_model, monkeypatch)
    printed = capsys.readouterr().out
    assert "in 1 partition" in printed
    assert float(re.search(r"from the CPU: (\S+)", printed)[1]) < 1e-5
    assert re.findall(r"(?:s|Overall)  (\d+ k?Hz)", printed) == ["2 kHz", "500 Hz", "2 kHz"]


@pytest.mark.parametrize(
    ("rate", "channels", "kind", "subtype"),
    [
        (8000, 1, "WAV", "PCM_U8"),
        (48000, 2, "WAVEX", "PCM_24"),
        (96000, 6, "WAV", "FLOAT"),
        (16000, 1, "FLAC", "PCM_16"),
    ],
)
def test_sounds_as_people_save_them(rate, channels, kind, subtype, tmp_path):
    samples = np.tile(tone(2000, rate)[:, None], channels)
    soundfile.write(tmp_path / "sound", samples, rate, subtype, format=kind)
    (clip,) = classify_sound.read_clips(tmp_path / "sound", 15600)
    np.testing.assert_allclose(clip, tone(2000, 16000), atol=0.02)


@pytest.mark.parametrize(
    ("samples", "cause"), [(None, "not recognised"), ([], "no samples"), ([np.nan], "not numbers")]
)
def test_a_bad_sound_gets_one_line(samples, cause, tone_model, tmp_path, monkeypatch):
    path = tmp_path / "a.wav"
    path.write_text("not a sound")
    if samples is not None:
        soundfile.write(path, np.float32(samples), 16000, "FLOAT")
    with pytest.raises(SystemExit, match=f"^Cannot read the sound .*{cause}"):
        classify(path, tone_model, monkeypatch)
