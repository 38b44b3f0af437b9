"""The contenders of compare.py. Each loads a model, and returns a function that runs it once."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import ncnn_model

# Google's TfLiteGlObjectType. On llvmpipe its own choice is several times slower than textures.
FASTEST_STORAGE, TEXTURE_STORAGE = 0, 1


def sample_inputs(model: Path) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    details = Interpreter(str(model)).get_input_details()
    return [generator.uniform(0, 2, d["shape"]).astype(d["dtype"]) for d in details]


def _inference_with(interpreter, inputs):
    interpreter.allocate_tensors()
    sources, results = interpreter.get_input_details(), interpreter.get_output_details()

    def infer():
        for detail, values in zip(sources, inputs, strict=True):
            interpreter.set_tensor(detail["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in results]

    return infer


def _fully_delegated(delegate, model):
    """Builds an interpreter. Raises if the delegate leaves work to the CPU."""
    interpreter = Interpreter(str(model), experimental_delegates=[delegate])
    parts = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    ends = (interpreter.get_input_details(), interpreter.get_output_details())
    sources, results = ({detail["index"] for detail in details} for details in ends)
    if not any(sources <= set(op["inputs"]) and results <= set(op["outputs"]) for op in parts):
        raise RuntimeError(f"it does not take all of {model.stem}")
    return interpreter


def tflite_gl(model, inputs):
    from tflite_gl import GLDelegate

    return _inference_with(_fully_delegated(GLDelegate(), model), inputs)


def xnnpack(model, inputs):
    return _inference_with(Interpreter(str(model), num_threads=os.cpu_count()), inputs)


class _GoogleOptions(ctypes.Structure):
    """TfLiteGpuDelegateOptions, from tflite/delegates/gpu/gl_delegate.h."""

    _fields_ = (
        ("metadata", ctypes.c_void_p),
        ("precision_loss_allowed", ctypes.c_int32),
        ("preferred_gl_object_type", ctypes.c_int32),
        ("dynamic_batch_enabled", ctypes.c_int32),
        ("inline_parameters", ctypes.c_int32),
    )


class _GoogleDelegate:
    """Google's GL delegate, found by address in MediaPipe's library, which does not export it."""

    def __init__(self, library: Path, storage: int):
        self._options = _GoogleOptions(preferred_gl_object_type=storage, inline_parameters=1)
        listing = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
        offsets = {line.split()[-1]: line.split()[0] for line in listing.splitlines()}
        exported = "PyInit__framework_bindings"
        landmark = ctypes.cast(ctypes.CDLL(str(library))[exported], ctypes.c_void_p).value
        distance = int(offsets["TfLiteGpuDelegateCreate"], 16) - int(offsets[exported], 16)
        self._create = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(landmark + distance)

    def _get_native_delegate_pointer(self):
        return self._create(ctypes.byref(self._options))


def google_gl(model, inputs, storage=TEXTURE_STORAGE):
    package = importlib.util.find_spec("mediapipe")
    if package is None or shutil.which("nm") is None:
        raise RuntimeError("it needs nm, and `pip install --no-deps mediapipe==0.10.21`")
    os.environ.setdefault("EGL_PLATFORM", "surfaceless")
    (library,) = Path(package.origin).parent.glob("python/_framework_bindings*.so")
    return _inference_with(_fully_delegated(_GoogleDelegate(library, storage), model), inputs)


def webgpu(model, inputs):
    from ai_edge_litert import compiled_model, options

    on_gpu = options.Options(
        compiled_model.HardwareAccelerator.GPU, gpu_options=options.GpuOptions(enforce_f32=True)
    )
    if len(inputs) != 1:
        raise RuntimeError("only models with one input are timed here")
    compiled = compiled_model.CompiledModel.from_file(str(model), options=on_gpu)
    (source,), results = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    sizes = [compiled.get_output_buffer_requirements(i)["buffer_size"] for i in range(len(results))]

    def infer():
        source.write(inputs[0])
        compiled.run_by_index(0, [source], results)
        return [out.read(size // 4, np.float32) for out, size in zip(results, sizes, strict=True)]

    return infer


CONTENDERS = {
    "tflite-gl": tflite_gl,
    "ncnn": ncnn_model.load,
    "Google GL": google_gl,
    "WebGPU": webgpu,
    "XNNPACK": xnnpack,
}
# These contenders need the model in a format of their own. The conversion is not timed.
CONVERTERS = {"ncnn": ncnn_model.convert}
