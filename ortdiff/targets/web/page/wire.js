// The other end of wire.py.
"use strict";

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
const ALIGNMENT = 8;
const padding = (size) => (ALIGNMENT - (size % ALIGNMENT)) % ALIGNMENT;

function unpack(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, ALIGNMENT, length)));
  let offset = ALIGNMENT + length + padding(length);
  for (const tensor of header.tensors) {
    const Typed = ARRAYS[tensor.type];
    tensor.data = tensor.strings ?? new Typed(buffer, offset, tensor.bytes / Typed.BYTES_PER_ELEMENT);
    offset += tensor.bytes + padding(tensor.bytes);
  }
  header.model = new Uint8Array(buffer, offset);
  return header;
}

function pack(header, outputs = {}) {
  const tensors = [];
  const chunks = [];
  for (const [name, { type, dims, data }] of Object.entries(outputs)) {
    if (type === "string") {
      tensors.push({ name, type, dims, bytes: 0, strings: data });
    } else if (type in ARRAYS) {
      tensors.push({ name, type, dims, bytes: data.byteLength });
      chunks.push(data, new Uint8Array(padding(data.byteLength)));
    } else {
      throw new Error(`an output of type ${type} cannot be handed over`);
    }
  }
  const text = new TextEncoder().encode(JSON.stringify({ ...header, tensors }));
  return new Blob([BigUint64Array.of(BigInt(text.length)), text, new Uint8Array(padding(text.length)), ...chunks]);
}
