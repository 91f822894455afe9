"""Variants of a model, made by ONNX Runtime's own tools as users make them."""

import copy
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def _through_files(convert, model):
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(typed(model), source := Path(folder) / "model.onnx")
            convert(source, result := Path(folder) / "variant.onnx")
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)


def typed(model):
    """With the types of its outputs, which the tools need."""
    model, inferred = copy.deepcopy(model), onnx.shape_inference.infer_shapes(model).graph
    known = {info.name: info for info in (*inferred.output, *inferred.value_info) if info.HasField("type")}
    for output in model.graph.output:
        output.CopyFrom(known[output.name])
    return model


def float16(model, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(typed(model), keep_io_types=True, **options)


def dynamic(model, weights="QUInt8", **options):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    return _through_files(lambda *files: quantize_dynamic(*files, weight_type=QuantType[weights], **options), model)


def static(model, calibration, weights="QUInt8", activations="QUInt8", form="QDQ", **options):
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    class Reader(CalibrationDataReader):
        pending = iter([calibration])

        def get_next(self):
            return next(self.pending, None)

    types = {"weight_type": QuantType[weights], "activation_type": QuantType[activations]}
    return _through_files(
        lambda *files: quantize_static(*files, Reader(), QuantFormat[form], **types, **options), model
    )


def four_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def convert(source, result):
        quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, **options)
        quantiser.process()
        onnx.save(quantiser.model.model, result)

    return _through_files(convert, model)


def renamed(model, seed=0, inputs=False):
    """Every node and tensor gets a number, as from another exporter."""
    model, numbers = copy.deepcopy(model), iter(np.random.default_rng(seed).permutation(100_000).tolist())
    graph = model.graph
    names = {"": ""} | {info.name: info.name for info in graph.input if not inputs}

    def name_for(old):
        return names[old] if old in names else names.setdefault(old, str(next(numbers)))

    for node in graph.node:
        node.name = f"n{next(numbers)}"
        node.input[:], node.output[:] = map(name_for, list(node.input)), map(name_for, list(node.output))
    for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.name = name_for(item.name)
    return model


def with_constant(model, name, change):
    model = copy.deepcopy(model)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    value = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(value), value.dtype), name))
    return model
