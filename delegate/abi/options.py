"""The option structs of tflite/core/c/builtin_op_data.h.

Each lists only fields that tflite-runtime 2.14, the oldest supported runtime, already has. So no
read goes past the end of a struct, whichever runtime allocated it.
"""

import ctypes
import functools
from types import SimpleNamespace
from typing import Any

_C_TYPES: dict[str, Any] = {
    "": ctypes.c_int,
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "text": ctypes.c_char_p,
    "ints": ctypes.c_int * 8,
}
_WINDOW = "padding stride_width stride_height"
_LSTM = "activation cell_clip:float proj_clip:float"
_FIELDS = {
    "CONV_2D": f"{_WINDOW} activation dilation_width dilation_height",
    "CONV_3D": f"{_WINDOW} stride_depth dilation_width dilation_height dilation_depth activation",
    "DEPTHWISE_CONV_2D": f"{_WINDOW} depth_multiplier activation dilation_width dilation_height",
    "TRANSPOSE_CONV": f"{_WINDOW} activation",
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": f"{_WINDOW} filter_width filter_height activation",
    "FULLY_CONNECTED": "activation weights_format keep_num_dims:bool",
    "BATCH_MATMUL": "adj_x:bool adj_y:bool",
    "ADD SUB": "activation pot_scale_int16:bool",
    "MUL DIV L2_NORMALIZATION": "activation",
    "SOFTMAX": "beta:float",
    "LEAKY_RELU": "alpha:float",
    "GELU": "approximate:bool",
    "LOCAL_RESPONSE_NORMALIZATION": "radius bias:float alpha:float beta:float",
    "LSTM": f"{_LSTM} kernel_type",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": f"{_LSTM} time_major:bool",
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "align_corners:bool half_pixel_centers:bool",
    "CONCATENATION": "axis activation",
    "RESHAPE": "shape:ints rank",
    "SQUEEZE": "axes:ints count",
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": "block_size",
    "GATHER": "axis batch_dims",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "keep_dims:bool",
    "SPLIT SPLIT_V": "count",
    "PACK UNPACK": "count axis",
    "ONE_HOT": "axis",
    "ARG_MAX ARG_MIN SHAPE": "output_type",
    "STRIDED_SLICE": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_mask offset:bool",
    "MIRROR_PAD": "mode",
    "CUMSUM": "exclusive:bool reverse:bool",
    "VAR_HANDLE": "container:text shared_name:text",
}
_FIELDS_OF_OP = {op: fields for ops, fields in _FIELDS.items() for op in ops.split()}


@functools.cache
def _struct(fields: str) -> type[ctypes.Structure]:
    members = [field.partition(":") for field in fields.split()]
    typed = [(name, _C_TYPES[kind]) for name, _, kind in members]
    return type("Options", (ctypes.Structure,), {"_fields_": typed})


def read_options(op: str, address: int | None) -> SimpleNamespace | None:
    """A copy of a builtin's options. None where it has some, but the runtime gave it none."""
    if op not in _FIELDS_OF_OP:
        return SimpleNamespace()
    if not address:
        return None
    struct = _struct(_FIELDS_OF_OP[op]).from_address(address)
    values = {name: getattr(struct, name) for name, *_ in struct._fields_}
    return SimpleNamespace(
        **{name: tuple(v) if isinstance(v, ctypes.Array) else v for name, v in values.items()}
    )
