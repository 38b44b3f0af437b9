import pytest

from support.attention import attention
from support.families import FAMILIES, forced_family
from support.running import delegated
from tflite_gl.compiler import scheduling


@pytest.mark.parametrize("family", ["Mali", "Adreno", "Raspberry Pi"])
def test_attention_over_a_long_context_is_split_to_fit_the_watchdog(family, monkeypatch):
    schedules, make = [], scheduling.make_schedule

    def noting(*arguments):
        schedules.append(make(*arguments))
        return schedules[-1]

    monkeypatch.setattr(scheduling, "make_schedule", noting)
    with forced_family(family):
        delegated(attention(tokens=512, keys=4096, depth=64)).allocate_tensors()
    dispatches = [each.dispatch for each in schedules[-1].dispatches]
    work = [dispatch.work for dispatch in dispatches if dispatch.shader.kernel == "attention"]
    assert max(work) <= FAMILIES[family].dispatch_work < sum(work)
