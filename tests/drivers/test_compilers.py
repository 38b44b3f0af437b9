"""Every kind of layer compiles on each real GPU's driver, and fits its registers."""

import json
import math
import re

import pytest

from disassembly import READERS
from drivers.networks import NETWORKS
from kit.drivers.compilers import COMPILERS, compile_on
from support.families import forced_family
from support.runners import shaders_for_frames
from tflite_gl.kernels.families import family_of

NARROWEST_ON_INTEL = 16


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, network in NETWORKS.items():
        (folder / f"{name}.tflite").write_bytes(network().build())
    return sorted(folder.iterdir())


def fault_of(driver, program):
    statistics = program.statistics
    if statistics is None:
        return "has no statistics"
    if statistics.spills:
        return f"spills: {statistics}"
    is_narrow = statistics.occupancy < NARROWEST_ON_INTEL
    if driver == "xe" and is_narrow and (program.is_convolution or program.kernel == "attention"):
        return f"compiles only as SIMD{statistics.occupancy}"
    return None


@pytest.mark.parametrize("driver", COMPILERS)
def test_every_program_compiles_and_fits_the_registers(driver, models):
    compilation = compile_on(driver, models)
    assert compilation.errors == []
    assert compilation.runs.keys() == NETWORKS.keys()
    assert all(compilation.runs.values())
    assert any(each.program.is_convolution for each in compilation.runs["mobilenet"])
    faults = [
        f"{model}: {each.program.kernel} for {', '.join(each.nodes)} {fault}"
        for model, dispatches in compilation.runs.items()
        for each in dispatches
        if (fault := fault_of(driver, each.program))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_amds_llvm_finds_the_dot_products(name, models):
    (model,) = (path for path in models if path.stem == f"mobilenet_{name}")
    programs = compile_on("navi21", [model], READERS["navi21"][1]).programs
    packed = [program for program in programs if "add_dot" in program.source]
    depthwise = [program for program in packed if program.kernel == "depthwise_packed"]
    packed = [program for program in packed if program not in depthwise]
    assert len(packed) >= 5
    # A line of the filter meets each of four pixels in four channels, and so does its zero point.
    least = 32 if name == "uint8" else 16
    assert {program.printed.count("v_dot4") >= least for program in depthwise} == {True}
    # Each word of weights that is read from shared memory meets each pixel of the tile.
    for program in packed:
        sizes = re.findall(r"(?:TILE_PIXELS|TILE_SLICES|STAGE_STEPS) = (\d+)", program.source)
        assert program.printed.count("v_dot4") >= 4 * math.prod(map(int, sizes))


@pytest.mark.parametrize("driver", COMPILERS)
def test_fp16_fits_the_registers_too(driver, models):
    floats = [path for path in models if path.stem in ("mobilenet", "resnet_block", "attention")]
    half = compile_on(driver, [*floats, "--options", json.dumps({"precision": "fp16"})])
    assert half.errors == []
    assert any("rgba16f" in program.source for program in half.programs)
    assert not [fault for program in half.programs if (fault := fault_of(driver, program))]


@pytest.mark.parametrize("driver", COMPILERS)
def test_converting_a_frame_fits_the_registers(driver, tmp_path):
    with forced_family(family_of("", COMPILERS[driver].renderer).name):
        sources = [shader.source(desktop=False) for shader in shaders_for_frames()]
    (path := tmp_path / "sources.json").write_text(json.dumps(sources))
    # The Raspberry Pi's driver otherwise compiles only at a dispatch.
    compilation = compile_on(driver, ["--sources", path], {"V3D_DEBUG": "qpu,precompile"})
    assert (compilation.errors, len(compilation.programs)) == ([], len(sources))
    assert not [fault for each in compilation.programs if (fault := fault_of(driver, each))]
