"""Declares the option structs of tflite/core/c/builtin_op_data.h as records."""

from collections.abc import Callable
from typing import Any

from tflite_gl.abi.option_structs import (
    BuiltinOptions,
    Bytes,
    CountedInts,
    CountedLongs,
    Floats,
    HasTrailingBytes,
    Long,
    LongForEachAxis,
    R,
    Text,
    TwoLongsForEachAxis,
    read_record,
)

RECORDS: dict[str, type[BuiltinOptions]] = {}


def _options_of(ops: str) -> Callable[[type[R]], type[R]]:
    def register(record: type[R]) -> type[R]:
        RECORDS.update(dict.fromkeys(ops.split(), record))
        return record

    return register


def read_options(op: str, address: int | None) -> Any:
    """Returns a copy of a builtin's options, or None if the runtime omitted required ones."""
    if op not in RECORDS:
        return BuiltinOptions()
    return read_record(RECORDS[op], address) if address else None


@_options_of("CONV_2D")
class ConvolutionOptions(BuiltinOptions):
    padding: int
    stride_width: int
    stride_height: int
    activation: int
    dilation_width: int
    dilation_height: int


@_options_of("CONV_3D CONV_3D_TRANSPOSE")
class Convolution3DOptions(BuiltinOptions):
    padding: int
    stride_width: int
    stride_height: int
    stride_depth: int
    dilation_width: int
    dilation_height: int
    dilation_depth: int
    activation: int


@_options_of("DEPTHWISE_CONV_2D")
class DepthwiseOptions(BuiltinOptions):
    padding: int
    stride_width: int
    stride_height: int
    depth_multiplier: int
    activation: int
    dilation_width: int
    dilation_height: int


@_options_of("TRANSPOSE_CONV")
class TransposedConvolutionOptions(BuiltinOptions):
    padding: int
    stride_width: int
    stride_height: int
    activation: int


@_options_of("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
class PoolOptions(BuiltinOptions):
    padding: int
    stride_width: int
    stride_height: int
    filter_width: int
    filter_height: int
    activation: int


@_options_of("FULLY_CONNECTED")
class FullyConnectedOptions(BuiltinOptions):
    activation: int
    weights_format: int
    keep_num_dims: bool
    _quantized_bias_type: int
    """Padding for the next field. tflite-runtime 2.14 leaves it uninitialized."""
    quant_spec: HasTrailingBytes


@_options_of("BATCH_MATMUL")
class BatchMatmulOptions(BuiltinOptions):
    adj_x: bool
    adj_y: bool


@_options_of("ADD SUB")
class AddOptions(BuiltinOptions):
    activation: int
    pot_scale_int16: bool


@_options_of("MUL DIV L2_NORMALIZATION RNN")
class ActivationOptions(BuiltinOptions):
    activation: int


@_options_of("SOFTMAX")
class SoftmaxOptions(BuiltinOptions):
    beta: float


@_options_of("LEAKY_RELU")
class LeakyReluOptions(BuiltinOptions):
    alpha: float


@_options_of("GELU")
class GeluOptions(BuiltinOptions):
    approximate: bool


@_options_of("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseOptions(BuiltinOptions):
    radius: int
    bias: float
    alpha: float
    beta: float


class CellOptions(BuiltinOptions):
    activation: int
    cell_clip: float
    proj_clip: float


@_options_of("LSTM")
class LstmOptions(CellOptions):
    kernel_type: int


@_options_of("UNIDIRECTIONAL_SEQUENCE_LSTM")
class SequenceLstmOptions(CellOptions):
    time_major: bool


@_options_of("BIDIRECTIONAL_SEQUENCE_LSTM")
class BidirectionalLstmOptions(CellOptions):
    merge_outputs: bool
    time_major: bool


@_options_of("UNIDIRECTIONAL_SEQUENCE_RNN")
class SequenceRnnOptions(BuiltinOptions):
    time_major: bool
    activation: int


@_options_of("BIDIRECTIONAL_SEQUENCE_RNN")
class BidirectionalRnnOptions(SequenceRnnOptions):
    merge_outputs: bool


@_options_of("SVDF")
class SvdfOptions(BuiltinOptions):
    rank: int
    activation: int


@_options_of("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
class ResizeOptions(BuiltinOptions):
    align_corners: bool
    half_pixel_centers: bool


@_options_of("CONCATENATION")
class ConcatenationOptions(BuiltinOptions):
    axis: int
    activation: int


@_options_of("RESHAPE")
class ReshapeOptions(BuiltinOptions):
    new_shape: CountedInts


@_options_of("SQUEEZE")
class SqueezeOptions(BuiltinOptions):
    squeeze_dims: CountedInts


@_options_of("SPACE_TO_DEPTH DEPTH_TO_SPACE")
class BlockOptions(BuiltinOptions):
    block_size: int


@_options_of("GATHER")
class GatherOptions(BuiltinOptions):
    axis: int
    batch_dims: int


@_options_of("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL")
class ReducerOptions(BuiltinOptions):
    keep_dims: bool


@_options_of("SPLIT SPLIT_V")
class SplitOptions(BuiltinOptions):
    count: int


@_options_of("PACK UNPACK")
class PackOptions(BuiltinOptions):
    count: int
    axis: int


@_options_of("ONE_HOT")
class OneHotOptions(BuiltinOptions):
    axis: int


@_options_of("ARG_MAX ARG_MIN SHAPE")
class IndexTypeOptions(BuiltinOptions):
    output_type: int


@_options_of("STRIDED_SLICE")
class StridedSliceOptions(BuiltinOptions):
    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int
    offset: bool


@_options_of("MIRROR_PAD")
class MirrorPadOptions(BuiltinOptions):
    mode: int


@_options_of("CUMSUM")
class CumsumOptions(BuiltinOptions):
    exclusive: bool
    reverse: bool


@_options_of("REVERSE_SEQUENCE")
class ReverseSequenceOptions(BuiltinOptions):
    seq_dim: int
    batch_dim: int


@_options_of("FAKE_QUANT")
class FakeQuantOptions(BuiltinOptions):
    min: float
    max: float
    num_bits: int
    narrow_range: bool


@_options_of("BUCKETIZE")
class BucketizeOptions(BuiltinOptions):
    boundaries: Floats


@_options_of("REDUCE_WINDOW")
class ReduceWindowOptions(BuiltinOptions):
    reduce_function: int


@_options_of("STABLEHLO_PAD")
class StablehloPadOptions(BuiltinOptions):
    edge_padding_low: LongForEachAxis
    edge_padding_high: LongForEachAxis
    interior_padding: LongForEachAxis


@_options_of("STABLEHLO_GATHER")
class StablehloGatherOptions(BuiltinOptions):
    offset_dims: CountedLongs
    collapsed_slice_dims: CountedLongs
    start_index_map: CountedLongs
    index_vector_dim: Long
    slice_sizes: CountedLongs


@_options_of("STABLEHLO_SCATTER")
class StablehloScatterOptions(BuiltinOptions):
    indices_are_sorted: bool
    update_window_dims: CountedLongs
    inserted_window_dims: CountedLongs
    scatter_dims_to_operand_dims: CountedLongs
    index_vector_dim: Long
    unique_indices: bool
    body_subgraph_index: int


@_options_of("STABLEHLO_REDUCE_WINDOW")
class StablehloReduceWindowOptions(BuiltinOptions):
    window_dimensions: LongForEachAxis
    window_strides: LongForEachAxis
    base_dilations: LongForEachAxis
    window_dilations: LongForEachAxis
    padding: TwoLongsForEachAxis
    body_subgraph_index: int


@_options_of("VAR_HANDLE")
class VarHandleOptions(BuiltinOptions):
    container: Text
    shared_name: Text


@_options_of("WHILE")
class WhileOptions(BuiltinOptions):
    cond_subgraph_index: int
    body_subgraph_index: int


@_options_of("IF")
class IfOptions(BuiltinOptions):
    then_subgraph_index: int
    else_subgraph_index: int


@_options_of("STABLEHLO_COMPOSITE")
class CompositeOptions(BuiltinOptions):
    name: Text
    subgraph_index: int
    version: int
    attributes: Bytes
