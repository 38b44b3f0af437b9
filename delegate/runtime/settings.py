"""What a session needs of its delegate."""

from collections.abc import Callable
from dataclasses import dataclass

from tflite_gl.abi.model import NodeInfo
from tflite_gl.cache import Cache
from tflite_gl.gl.device import Device
from tflite_gl.kernels.target import Target
from tflite_gl.options import Options
from tflite_gl.runtime.pictures import Pictures


@dataclass(frozen=True)
class Settings:
    device: Device
    target: Target
    cache: Cache
    options: Options
    pictures: Pictures
    is_excluded: Callable[[NodeInfo], bool]
