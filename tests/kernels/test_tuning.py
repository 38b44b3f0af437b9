"""Every tuning gives the same results, the defaults of real GPUs too."""

from dataclasses import replace

import pytest

from support.cases import CASES
from support.data import small_network, tensor, weights_for
from support.models import single
from support.running import check, dispatches
from tflite_gl.kernels.target import DEFAULT_TUNING, TUNING_CHOICES

TUNINGS = {"mobile": DEFAULT_TUNING["mobile"], "desktop": DEFAULT_TUNING["desktop"]} | {
    f"{name}={choice}": replace(DEFAULT_TUNING["software"], **{name: choice})
    for name, choices in TUNING_CHOICES.items()
    for choice in choices
    if choice != getattr(DEFAULT_TUNING["software"], name)
}


@pytest.fixture
def use(monkeypatch):
    def use(tuning):
        for kind in DEFAULT_TUNING:
            monkeypatch.setitem(DEFAULT_TUNING, kind, tuning)

    return use


@pytest.mark.parametrize("name", TUNINGS)
def test_a_network_is_right_under_any_tuning(name, use):
    use(TUNINGS[name])
    check(small_network())


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL", "MEAN", "SOFTMAX"])
@pytest.mark.parametrize("kind", ["mobile", "desktop"])
def test_integers_are_exact_with_the_defaults_of_real_gpus(op, kind, use):
    use(TUNINGS[kind])
    check(CASES[op](op, "int8").graph)


def test_few_pixels_with_many_channels_fill_a_large_gpu(use):
    use(TUNINGS["desktop"])
    x = tensor((1, 1280))
    graph = single("FULLY_CONNECTED", x, *weights_for(x, (400, 1280)))
    assert [dispatch.shader.kernel for dispatch in dispatches(graph)] == ["convolution", "reduce"]


def test_a_long_axis_is_reduced_by_a_whole_work_group():
    (dispatch,) = dispatches(single("SUM", tensor((1, 5000)), [1]))
    holes = dict(dispatch.shader.holes)
    assert holes["team"] == holes["group_size"] > 1
