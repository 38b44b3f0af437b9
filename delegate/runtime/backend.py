"""One delegate's settings, and its dealings with each interpreter."""

import threading
import weakref

from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.cache import Cache
from tflite_gl.gl.device import Device
from tflite_gl.kernels.target import DEFAULT_TUNING, Limits, Target
from tflite_gl.options import Options
from tflite_gl.records import SubgraphRecord
from tflite_gl.runtime.pictures import Pictures
from tflite_gl.runtime.session import InterpreterState, Session
from tflite_gl.runtime.settings import Settings


class Backend:
    def __init__(self, device: Device, options: Options) -> None:
        cache = Cache(options.cache_dir)
        target = Target(
            Limits() if options.limits == "minimum" else device.limits,
            cache.load_tuning(device.renderer, DEFAULT_TUNING[device.kind]),
            half=options.precision == "fp16",
        )
        self.settings = Settings(
            device,
            target,
            cache,
            options,
            Pictures(device),
            lambda node: node.op in options.exclude,
        )
        self._interpreters = weakref.WeakValueDictionary[int, InterpreterState]()
        self._latest: list[SubgraphRecord] | None = None
        self._lock = threading.Lock()

    def open_session(self, subgraph: Subgraph) -> Session:
        with self._lock:
            shared = self._interpreters.setdefault(subgraph.interpreter_key, InterpreterState())
            self._latest = shared.records
        return Session(subgraph, self.settings, shared)

    def records(self) -> list[list[SubgraphRecord]]:
        """Of each live interpreter, or else of the last one, which may have failed to load."""
        with self._lock:
            live = [interpreter.records for interpreter in self._interpreters.values()]
            return live or ([self._latest] if self._latest else [])
