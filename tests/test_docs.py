"""The docs are current, and their code runs."""

import re
import shlex
import sys
import textwrap

import pytest
from PIL import Image

import make_tables
from kit.data import convolution, tensor, values
from kit.models import Graph, result
from support.bundles import bundle
from support.decoders import summing_decoder
from support.processes import ROOT, execute, python
from support.running import RUNTIME

PAGES = sorted([*ROOT.glob("[A-Z]*.md"), *ROOT.glob("docs/*.md")])
WITH_TEXTURES = """
from support.gl import host_context, host_texture, read_texture
with host_context():
    blank = np.zeros((8, 8, 4), np.uint8)
    camera_texture, mask_texture = host_texture(blank + 200), host_texture(blank)
{code}
    assert read_texture(mask_texture, blank)[..., 3].all()
"""


def blocks(language):
    pattern = re.compile(rf"^( *)```{language}\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(re.sub(f"(?m)^{indent}", "", code), id=f"{page.name}-{number}")
        for page in PAGES
        if page.name != "video.md"  # test_video_docs.py runs that page
        for number, (indent, code) in enumerate(pattern.findall(page.read_text(encoding="utf-8")))
    ]


def detector():
    graph, images = Graph(), tensor((1, 320, 320, 3), name="images")
    graph.outputs = [
        graph.op("MEAN", images, [1], out=result(name="features")),
        graph.op("MEAN", images, [2], out=result(name="classes")),
    ]
    return graph


@pytest.fixture(autouse=True)
def with_the_files_that_the_docs_name(tmp_path, monkeypatch):
    graph = Graph()
    convolution(graph, tensor((1, 8, 8, 3)), 3, 1)
    (tmp_path / "model.tflite").write_bytes(graph.build())
    (tmp_path / "decoder.tflite").write_bytes(summing_decoder())
    (tmp_path / "detector.tflite").write_bytes(detector().build())
    bundle(tmp_path).rename(tmp_path / "model.litertlm")
    (tmp_path / "app.py").write_text(
        f"import {RUNTIME}.interpreter as r; r.Interpreter('model.tflite')"
    )
    Image.fromarray(values((9, 9, 3), "uint8")).save(tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_code_runs(code):
    code = re.sub(r"from \w+\.interpreter ", f"from {RUNTIME}.interpreter ", code)
    if "camera_texture" in code:
        code = WITH_TEXTURES.format(code=textwrap.indent(code, "    "))
    if "@visits" in code:
        code = f"from tflite_gl.visitors import VISITORS; del VISITORS['MATRIX_DIAG']\n{code}"
        code += "check(single('MATRIX_DIAG', values((2, 5))))"
    python(code)


def test_command_lines_run():
    text = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    lines = re.findall(r"^tflite-gl (.*)", text, re.MULTILINE)
    assert lines
    for line in lines:
        done = execute([sys.executable, "-m", "tflite_gl", *shlex.split(line)])
        assert done.returncode == 0, (line, done.stderr)


def test_the_libraries_to_install_by_hand_are_the_packages_own():
    page = (ROOT / "docs/installing.md").read_text(encoding="utf-8")
    required = re.search(r"(?ms)^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text())[
        1
    ]
    by_hand = re.search(r"(?m)^pip install (ai-edge-litert .*)", page)[1]
    names = set(re.findall(r'(?m)^ +"+([\w-]+)', required)) - {"tflite-runtime", "numpy"}
    assert {each.partition("<")[0] for each in shlex.split(by_hand)} == names


@pytest.mark.parametrize("name", make_tables.PAGES)
def test_the_generated_tables_are_current(name):
    assert make_tables.read(name) == make_tables.PAGES[name](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"))
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
        ]
