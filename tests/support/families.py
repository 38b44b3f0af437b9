"""Makes delegates choose their kernels as they would on another GPU, or with another tuning."""

import contextlib
from dataclasses import replace

import pytest

from tflite_gl.kernels import families
from tflite_gl.runtime.engine import Engine

FAMILIES = {family.name: family for family in families.FAMILIES}


@contextlib.contextmanager
def forced_family(name, **tuning):
    """Forces a GPU family and tuning on the delegates that are created inside the block."""
    family, make = FAMILIES[name], Engine.on

    def make_forced(device, options):
        engine = make(device, options)
        chosen = replace(family.tuning, **tuning)
        target = replace(engine.target, family=family, tuning=chosen)
        engine.target, engine.model_targets = engine.tuning_file.load(target)
        return engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "on", make_forced)
        yield
