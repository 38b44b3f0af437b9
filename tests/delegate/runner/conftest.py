import pytest

from support.runners import without_a_gpu
from tflite_gl import GLDelegate


@pytest.fixture(params=["GPU", "CPU"])
def new_delegate(request):
    """Runs a test twice: with GLDelegates, and with what `enable` returns if there is no driver."""
    return GLDelegate if request.param == "GPU" else without_a_gpu


@pytest.fixture
def delegate(new_delegate):
    return new_delegate(strict=True)
