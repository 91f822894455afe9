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

// A file of external data that is fetched only when the runtime reads it, so that the page never holds all the weights.
class RemoteFile extends Uint8Array {
  constructor(url, size) {
    super(0);
    Object.defineProperties(this, { url: { value: url }, byteLength: { value: size } });
  }

  subarray(start, end) {
    const request = new XMLHttpRequest(); // the runtime cannot wait for a promise here
    request.open("GET", this.url, false);
    request.responseType = "arraybuffer";
    request.send();
    if (request.response.byteLength !== this.byteLength) throw new Error("the weights did not arrive");
    return new Uint8Array(request.response).subarray(start, end);
  }
}
