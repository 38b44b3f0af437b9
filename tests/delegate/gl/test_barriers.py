"""llvmpipe runs dispatches one after another, so only the calls can show a missing barrier."""

import numpy as np
import pytest
from OpenGL import GL

from kit.data import convolution, small_network, tensor
from kit.models import Graph
from support.families import forced_family
from support.gl import spy
from support.running import delegated, invoke
from tflite_gl import GLDelegate
from tflite_gl.kernels.codegen.accessors import Access
from tflite_gl.runtime.recorder import Recorder

SPIED = [
    "ActiveTexture",
    "BindTexture",
    "BindImageTexture",
    "DispatchCompute",
    "MemoryBarrier",
    "TexSubImage2D",
    "BindFramebuffer",
    "FramebufferTexture2D",
    "ReadPixels",
    "MapBufferRange",
    "FenceSync",
]
KINDS = {Access.SAMPLER: "sampler", Access.IMAGE: "image"}
BITS = {
    "sampler": GL.GL_TEXTURE_FETCH_BARRIER_BIT,
    "image": GL.GL_SHADER_IMAGE_ACCESS_BARRIER_BIT,
    "upload": GL.GL_TEXTURE_UPDATE_BARRIER_BIT,
    "read-back": GL.GL_FRAMEBUFFER_BARRIER_BIT,
    "mapping": GL.GL_BUFFER_UPDATE_BARRIER_BIT,
}


class Model:
    """OpenGL ES 3.1, section 7.11.2: after a shader's write, each kind of access needs its bit."""

    def __init__(self, dispatches):
        self.dispatches = iter(dispatches)
        self.bound, self.attached, self.faults = {"active": 0}, {}, []
        self.unflushed, self.being_read = {}, set()

    def access(self, texture, kind):
        if self.unflushed.get(texture, 0) & BITS[kind]:
            self.faults.append((kind, texture))

    def follow(self, name, arguments):
        bound = self.bound
        if name == "ActiveTexture":
            bound["active"] = arguments[0] - GL.GL_TEXTURE0
        elif name == "BindTexture":
            bound["sampler", bound["active"]] = arguments[1]
        elif name == "BindImageTexture":
            bound["image", arguments[0]] = arguments[1]
        elif name == "BindFramebuffer":
            bound["framebuffer"] = arguments[1]
        elif name == "FramebufferTexture2D":
            self.attached[bound["framebuffer"]] = arguments[3]
        elif name == "TexSubImage2D":
            self.access(bound["sampler", bound["active"]], "upload")
        elif name == "ReadPixels":
            self.access(self.attached[bound["framebuffer"]], "read-back")
            self.being_read.add(self.attached[bound["framebuffer"]])
        elif name == "MapBufferRange" and arguments[3] & GL.GL_MAP_READ_BIT:
            self.access("results", "mapping")
        elif name == "MemoryBarrier":
            self.unflushed = {key: bits & ~arguments[0] for key, bits in self.unflushed.items()}
            if arguments[0] & BITS["image"]:
                self.being_read = set()
        elif name == "DispatchCompute":
            self.dispatch()

    def dispatch(self):
        dispatch, program = next(self.dispatches)
        written, *read = (
            b._replace(unit=b.unit + program.first_texture_unit * (b.access is Access.SAMPLER))
            for b in dispatch.bindings
        )
        for kind, unit in ((KINDS[b.access], b.unit) for b in read if b.access in KINDS):
            self.access(self.bound[kind, unit], kind)
        if written.access is Access.DOWNLOADS:
            self.being_read |= self.textures(read)
            self.unflushed["results"] = ~0
            return
        output = self.bound["image", written.unit]
        self.access(output, "image")
        if output in (self.bound["sampler", b.unit] for b in read if b.access is Access.SAMPLER):
            self.faults.append(("sampled and written", output))
        if output in self.being_read:
            self.faults.append(("overwrite", output))
        self.being_read |= self.textures(read)
        self.unflushed[output] = ~0

    def textures(self, bindings):
        return {self.bound[KINDS[b.access], b.unit] for b in bindings if b.access in KINDS}


def sharing_textures():
    """YOLO's chained pools lie in their concatenation, and an update reads what it overwrites."""
    graph = Graph()
    pieces = [convolution(graph, tensor((1, 6, 6, 8)), 8, 8)]
    for _ in range(3):
        window = {"filterWidth": 3, "filterHeight": 3, "strideW": 1, "strideH": 1}
        pieces.append(graph.op("MAX_POOL_2D", pieces[-1], **window))
    mixed = convolution(graph, graph.op("CONCATENATION", *pieces, axis=3), 32, 8)
    graph.op("DYNAMIC_UPDATE_SLICE", mixed, tensor((1, 2, 2, 3)), np.int32([0, 1, 1, 2]))
    return graph


def faults_of_two_runs(monkeypatch, family, network=small_network):
    recorded, record = [], Recorder.dispatch
    monkeypatch.setattr(
        Recorder, "dispatch", lambda *given: recorded.append(given[1:3]) or record(*given)
    )
    with forced_family(family):
        calls, graph, delegate = spy(monkeypatch, *SPIED), network(), GLDelegate(strict=True)
    graph.outputs = [graph.ops[-1].outputs[0], graph.ops[1].outputs[0]]
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    for _ in range(2):
        invoke(interpreter, graph.feeds)
    model = Model(recorded * 2)
    for name, arguments in calls:
        model.follow(name, arguments)
    assert next(model.dispatches, None) is None
    assert [name for name, _ in calls].count("FenceSync") == 2, "one wait for each run"
    return model.faults


@pytest.mark.parametrize("family", ["software", "Mali"])
@pytest.mark.parametrize("network", [small_network, sharing_textures])
def test_every_access_follows_the_barrier_that_it_needs(monkeypatch, family, network):
    assert faults_of_two_runs(monkeypatch, family, network) == []


@pytest.mark.parametrize(
    ("family", "expected"),
    [("software", {"image", "read-back", "upload"}), ("Mali", {"sampler", "mapping"})],
)
def test_the_check_notices_missing_barriers(monkeypatch, family, expected):
    monkeypatch.setattr(Recorder, "_order", lambda *_: None)
    monkeypatch.setattr("tflite_gl.runtime.recorder._ANY_ACCESS", 0)
    kinds = {kind for kind, _ in faults_of_two_runs(monkeypatch, family)}
    assert kinds >= {"overwrite", *expected}
