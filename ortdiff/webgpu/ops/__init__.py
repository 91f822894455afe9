"""The kernels, one family a file. Every module here is imported, and registers its ops with `@op`.

They follow ONNX's definitions where ONNX Runtime's CPU does not:

- Resize that keeps the shape (with antialias, an axis's length) but moves coordinates resamples; the CPU copies.
- Linear or cubic Resize of integers rounds to nearest; the CPU truncates.
- Pooling with SAME_* and dilations pads for the dilated window; the CPU pads as if there were none.
- Col2Im in one or three dimensions sums each channel; the CPU mixes channels up.
- A DFT whose length is no power of two is exact to a few ULP; the CPU is off by 1% at 30,011 points.
- A recurrent activation whose alpha is omitted takes the default of the op of that name; the CPU takes another.
- DynamicQuantizeLSTM on a batch quantises the whole state; the CPU quantises each thread's share.
"""
