"""Every kind of layer compiles on each real GPU's driver, and fits its registers."""

import pytest

from drivers.networks import NETWORKS
from kit.drivers.compilers import COMPILERS, compile_on

NARROWEST_INTEL_CONVOLUTION = 16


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
    is_narrow = statistics.occupancy < NARROWEST_INTEL_CONVOLUTION
    if driver == "xe" and program.is_convolution and is_narrow:
        return f"compiles only as SIMD{statistics.occupancy}"
    return None


@pytest.mark.parametrize("driver", COMPILERS)
def test_every_program_compiles_and_fits_the_registers(driver, models):
    compilation = compile_on(driver, models)
    assert compilation.errors == []
    assert compilation.runs.keys() == NETWORKS.keys()
    assert all(compilation.runs.values())
    assert any(program.is_convolution for program, _ in compilation.runs["mobilenet"])
    faults = [
        f"{model}: {program.kernel} for {', '.join(nodes)} {fault}"
        for model, dispatches in compilation.runs.items()
        for program, nodes in dispatches
        if (fault := fault_of(driver, program))
    ]
    assert not faults, "\n".join(faults)
