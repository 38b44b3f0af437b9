import os
import tracemalloc
import zipfile

import pytest

import assets
from kit.data import tensor
from kit.models import single
from support.metadata import AXIS_LABELS, VALUE_LABELS, VOCABULARY, described, with_metadata
from tflite_gl.files.metadata import Normalization, read_metadata

GRAPH = single("MEAN", tensor((1, 2, 2, 3)), [1, 2])
GRAPH.ops[0].outputs[0].shape = (1, 3)
LABELS = ["cat", "café au lait", "tench, Tinca tinca"]
LABEL_FILE = "\n".join(LABELS)


def classifier(labels=LABEL_FILE, mean=(1, 2, 3), std=(4,), kind=AXIS_LABELS, **keywords):
    inputs = [described("image", "A photo.", mean=mean, std=std)]
    outputs = [described("scores", files={"vocab": VOCABULARY, "en": kind, "fr": kind})]
    files = {"vocab": "the", "fr": "chat\ncafé\ntanche"} | (
        {} if labels is None else {"en": labels}
    )
    return with_metadata(GRAPH, inputs, outputs, files, **keywords)


def test_bytes_and_a_path_give_the_same_metadata(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(classifier())
    metadata = read_metadata(path)
    assert metadata == read_metadata(classifier()) == read_metadata(str(path))
    image, scores = metadata.inputs[0], metadata.outputs[2]
    assert (metadata.name, image.name, image.description) == ("a model", "image", "A photo.")
    assert image.normalization == Normalization((1, 2, 3), (4,))
    assert (scores.name, scores.normalization, metadata.labels) == ("scores", None, LABELS)


def test_metadata_that_mediapipe_wrote():
    metadata = read_metadata(assets.fetch(assets.FACE_MODEL))
    (image,) = metadata.inputs.values()
    assert (image.name, image.normalization) == ("image", Normalization((127.5,), (127.5,)))
    assert [each.name for each in metadata.outputs.values()] == ["raw boxes/keypoints", "scores"]


def test_what_is_not_a_model_with_metadata_has_none(tmp_path):
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    paths = [tmp_path / name for name in ("empty", "pipe", "missing", ".")]
    assert {read_metadata(each) for each in (GRAPH.build(), b"", b"some text", *paths)} == {None}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{} \r\n{}\r\n\t{}\r\n",
        "{}\r{}\r{}",
        "\n{}\n\n{}\n\n{}\n\n\n",
        "0 {}\n1 {}\n2 {}\n",
        "2: {2}\n0: {0}\n1: {1}\n",
    ],
)
def test_labels_as_people_save_them(text):
    assert read_metadata(classifier(text.format(*LABELS))).labels == LABELS


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (["", "cat", "dog"], AXIS_LABELS),
        (["a", "", "", "b", "c"], VALUE_LABELS),
        (["1 euro", "2 euros", "5 euros"], AXIS_LABELS),
    ],
)
def test_a_label_keeps_its_line_and_a_number_that_is_part_of_it(labels, kind):
    assert read_metadata(classifier("\n".join(labels), kind=kind)).labels == labels


@pytest.mark.parametrize(
    "keywords",
    [
        {"labels": None},
        {"labels": "\n\n"},
        {"labels": "cat\ndog\nfox".encode("utf-16")},
        {"method": zipfile.ZIP_BZIP2},
        {"labels": b"a\n" * 2**22, "method": zipfile.ZIP_DEFLATED},
    ],
    ids=["missing", "empty", "not UTF-8", "bzip2", "huge"],
)
def test_an_unusable_label_file_leaves_the_rest(keywords):
    metadata = read_metadata(classifier(**keywords))
    assert (metadata.labels, metadata.inputs[0].normalization.std) == (None, (4,))


@pytest.mark.parametrize(
    ("mean", "std"),
    [((0,), (0,)), ((float("nan"),), (1,)), ((), (1,)), ((0,) * 5, (1,)), ((0,) * 2, (1,) * 3)],
)
def test_a_normalization_that_cannot_be_applied_is_left_out(mean, std):
    metadata = read_metadata(classifier(mean=mean, std=std))
    assert (metadata.inputs[0].normalization, metadata.labels) == (None, LABELS)


def test_entries_for_another_number_of_tensors_are_left_out():
    metadata = read_metadata(with_metadata(GRAPH, [described("a"), described("b")], [described()]))
    assert (len(metadata.inputs), len(metadata.outputs)) == (0, 1)


def test_no_damaged_byte_or_cut_raises():
    content = classifier(method=zipfile.ZIP_DEFLATED)
    damaged = (
        each
        for at in range(len(content))
        for each in (content[:at], content[:at] + b"\xff" + content[at + 1 :])
    )
    assert {type(read_metadata(each)).__name__ for each in damaged} == {"NoneType", "ModelMetadata"}


def test_a_large_file_is_not_read_into_memory(tmp_path):
    content = classifier()
    archive = content.index(b"PK\3\4")
    with (tmp_path / "large.tflite").open("wb") as file:
        file.write(content[:archive])
        file.seek(2**30)
        file.write(content[archive:])
    tracemalloc.start()
    try:
        assert read_metadata(tmp_path / "large.tflite").labels == LABELS
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
