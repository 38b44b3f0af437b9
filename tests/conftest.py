import contextlib
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# The tests neither read nor write the user's own cache and tuning.
_CACHE = tempfile.TemporaryDirectory(prefix="tflite-gl-tests-")
os.environ["XDG_CACHE_HOME"] = _CACHE.name

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=15, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=300, **_COMMON)
settings.load_profile("quick")

pytest.register_assert_rewrite("support")


def pytest_report_header():
    from support.running import Interpreter

    return f"runtime under test: {Interpreter.__module__}"


@pytest.fixture(scope="session")
def display():
    """Starts a virtual display, and yields the environment for a process that needs a window."""
    from support.processes import xvfb

    with xvfb() as name:
        yield {"DISPLAY": name, "PYOPENGL_PLATFORM": None}


@pytest.fixture(autouse=True)
def visitor_bugs(monkeypatch):
    """Fails any test in which a visitor crashes. For a user, the node would just run on the CPU."""
    from tflite_gl.visitors import VisitorError

    causes, describe = [], VisitorError.__init__

    def record(error, cause):
        causes.append(cause)
        describe(error, cause)

    monkeypatch.setattr(VisitorError, "__init__", record)
    yield causes
    if causes:
        raise causes[0]


@pytest.fixture(autouse=True)
def _fresh_schedules(request, monkeypatch):
    """Bypasses the schedule cache, since tests patch the compiler, but still serializes."""
    from tflite_gl.runtime import compilation, serialization

    def round_trip(self, facts, shared, make, may_store=True):
        serialization.serialize(facts)
        content = serialization.serialize(make(), shared, self._arrays)
        return serialization.deserialize(content, shared, self._arrays.arrays)

    if not request.node.get_closest_marker("cached_schedules"):
        monkeypatch.setattr(compilation.Compilation, "_cached", round_trip)


@pytest.fixture(autouse=True)
def _rough_on_request():
    from support.rough import rough_gpu

    with rough_gpu() if os.environ.get("TEST_ROUGH") else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def _family_on_request():
    """Runs every test on the kernels of the family that TEST_FAMILY names, such as Mali."""
    from support.families import forced_family

    name = os.environ.get("TEST_FAMILY")
    with forced_family(name) if name else contextlib.nullcontext():
        yield


@pytest.fixture(params=["plain", "rough"])
def any_gpu(request):
    """Runs a test on the driver as it is, and again as rough as a GPU may be."""
    from support.rough import rough_gpu

    is_needed = request.param == "rough" and not os.environ.get("TEST_ROUGH")
    with rough_gpu() if is_needed else contextlib.nullcontext():
        yield
