"""What the judge needs to know about each op."""

from ortdiff.model.graph import Node


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


VIEWS = _ops("Reshape Flatten Squeeze Unsqueeze Identity Dropout")
SHAPE_READERS = _ops("Shape Size")
MOVING = VIEWS | _ops(
    "Transpose Slice Concat Split Expand Tile Pad Gather GatherElements GatherND Compress Trilu Where "
    "DepthToSpace SpaceToDepth ReverseSequence CenterCropPad"
)
SELECTING = _ops("Neg Abs Relu Min Max Clip ReduceMin ReduceMax MaxPool GlobalMaxPool ThresholdedRelu")
ROUNDING = _ops("Floor Ceil Round Sign")
COMPARING = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
RANKING = _ops("ArgMax ArgMin TopK")
CASTING = _ops("Cast CastLike")
SCATTERING = _ops("Scatter ScatterElements ScatterND")
FILLING = _ops("ConstantOfShape OneHot EyeLike Hardmax")
ARITHMETIC = _ops("Add Sub Mul Div Sqrt Reciprocal")
ROUNDED_ONCE = CASTING | _ops("Add Sub Mul")  # the exact result, rounded to its type, is what they give anyway
LOOKUPS = _ops("Gather GatherElements")
LAID_OUT = _ops(  # a runtime may keep their channels first or last
    "Conv FusedConv ConvTranspose AveragePool MaxPool GlobalAveragePool GlobalMaxPool InstanceNormalization "
    "BatchNormalization DepthToSpace GridSample"
)
PRODUCTS = _ops("MatMul FusedMatMul Gemm MatMulNBits Conv ConvTranspose Einsum FusedConv FusedGemm")
PERIODIC = _ops("Sin Cos Tan")
AVERAGING = _ops("ReduceMean Mean AveragePool GlobalAveragePool")
RESIZING = _ops("Resize Upsample")
QUANTISING = _ops("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
ELEMENTWISE = (ARITHMETIC | ROUNDING | COMPARING | CASTING | QUANTISING) | _ops(
    "Neg Abs Relu LeakyRelu PRelu Min Max Sum Mean Clip Where Not And Or Xor Pow Mod Exp Log Sigmoid Tanh Erf Softplus "
    "Softsign Mish Gelu FastGelu BiasGelu QuickGelu Swish HardSigmoid HardSwish Elu Selu Celu Sin Cos Tan Atan IsNaN "
    "IsInf"
)
NORMALISING = _ops(
    "Softmax LogSoftmax LayerNormalization SimplifiedLayerNormalization RMSNormalization SkipLayerNormalization "
    "SkipSimplifiedLayerNormalization BatchNormalization InstanceNormalization GroupNormalization LpNormalization"
)
ATTENDING = _ops("Attention MultiHeadAttention GroupQueryAttention QAttention")
MATRIX_PRODUCTS = _ops("MatMul MatMulInteger MatMulIntegerToFloat MatMulNBits DynamicQuantizeMatMul QLinearMatMul")
RANDOM = _ops("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")


def is_nearest_resize(node: Node) -> bool:
    return node.op in RESIZING and node.attributes.get("mode", "nearest") == "nearest"


def is_exact(node: Node) -> bool:
    """Whether identical inputs must give identical outputs everywhere."""
    if node.op in SCATTERING:
        return bool(node.attributes.get("reduction", "none") not in ("add", "mul"))
    return node.op in _EXACT or is_nearest_resize(node)


def quantises_inside(node: Node) -> bool:
    """It rounds its activations to 8 or 16 bits, where a last-bit error can flip a whole step."""
    return node.op in ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM") or node.attributes.get("accuracy_level", 0) > 1


def data_positions(node: Node) -> range | tuple[int, ...]:
    """The inputs that hold data, as against exponents, scales, shapes and indices."""
    if node.op == "Where":
        return 1, 2
    if node.op in _FIRST_INPUT_IS_DATA:
        return (0,)
    return range(len(node.inputs))


def sizing_inputs(node: Node) -> tuple[str, ...]:
    """The inputs whose values, and not only whose shapes, may decide the shape of an output."""
    if node.op in _SIZED_BY_VALUES or node.subgraphs or node.domain or node.op.startswith(("Sequence", "Optional")):
        return node.reads
    return node.inputs[1:] if node.op in _SIZED_BY_PARAMETERS or node.op.startswith("Reduce") else ()


_SIZED_BY_VALUES = _ops(
    "NonZero Unique NonMaxSuppression Range ConstantOfShape BlackmanWindow HammingWindow HannWindow MelWeightMatrix "
    "StringNormalizer StringSplit ImageDecoder ConcatFromSequence SplitToSequence"
)
_SIZED_BY_PARAMETERS = RESIZING | _ops(
    "Reshape Squeeze Unsqueeze Expand Tile Slice Split Pad Compress TopK OneHot CenterCropPad Col2Im MaxUnpool "
    "AffineGrid DFT STFT"
)
_EXACT = MOVING | SELECTING | ROUNDING | COMPARING | RANKING | FILLING
_FIRST_INPUT_IS_DATA = (MOVING - {"Concat"}) | RESIZING | _ops("Pow QuantizeLinear CastLike")
