// Measures how two tensors differ, and picks the elements that are worth sending home. Nothing here is a verdict.
"use strict";

const WORST = 1e30; // the score of a stray NaN, another shape or an error; JSON has no infinity
const MASK_FROM = 5e3; // larger values may be attention masks, which say nothing about a tensor's scale
const SAMPLE = 1024;

const HALVES = Float32Array.from({ length: 1 << 16 }, (_, bits) => {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const size = exponent === 31 ? (fraction ? NaN : Infinity) : exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction;
  return bits >> 15 ? -size : size;
});

const sameForm = (a, b) => a.type === b.type && String(a.dims) === String(b.dims);
const formOf = ({ type, dims }) => ({ type, dims });
const release = (tensor) => tensor?.data.buffer?.transfer?.(0); // at once, and not when the collector gets round to it

function numbersOf({ type, data }) {
  if (type === "float32" || type === "float64") return data;
  const numbers = new (type === "float16" ? Float32Array : Float64Array)(data.length);
  for (let i = 0; i < data.length; i++) numbers[i] = type === "float16" ? HALVES[data[i]] : Number(data[i]);
  return numbers;
}

// The median of `value` over elements that line up with no axis. Where it is NaN, the element does not count.
function sampledMedian(size, value) {
  const sample = Float64Array.from({ length: Math.min(size, SAMPLE) }, (_, i) => value(size > SAMPLE ? (i * 2_654_435_761) % size : i));
  const counted = sample.filter(Number.isFinite).sort();
  return counted[counted.length >> 1] ?? 0;
}

// The figures, and the worst element of each of `count` stretches. `score` is the worst difference in units of
// floor + slope × (|wanted| + spread × typical), which the site gives for each tensor.
function compareTensors(gotTensor, wantedTensor, { floor, slope, spread }, count) {
  const [got, wanted] = [gotTensor, wantedTensor].map(numbersOf);
  const size = wanted.length;
  const typical = sampledMedian(size, (i) => (wanted[i] && Math.abs(wanted[i]) < MASK_FROM ? Math.abs(wanted[i]) : NaN));
  // Single elements may be flushed to zero unnoticed, but not a whole tensor.
  const least = Math.min(floor, typical / 2 || floor) + slope * spread * typical;
  const figures = { atol: 0, rtol: 0, total: 0, peak: 0, stray: 0, score: 0 };
  const at = new Uint32Array(Math.min(count, size));
  for (let stretch = 0; stretch < at.length; stretch++) {
    const [start, end] = [stretch, stretch + 1].map((edge) => Math.floor((edge * size) / at.length));
    at[stretch] = scan(got, wanted, start, end, least, slope, figures);
  }
  const { total, ...rest } = figures;
  const median = sampledMedian(size, (i) => Math.abs(got[i] - wanted[i]));
  const rounded = Object.entries({ ...rest, average: total / (size || 1), median, typical }).map(([name, value]) => [
    name,
    Number.isInteger(value) && value < 2 ** 32 ? value : Number(Math.min(value, Number.MAX_VALUE / 2).toPrecision(4)),
  ]);
  return { figures: Object.fromEntries(rounded), at };
}

function scan(got, wanted, start, end, least, slope, figures) {
  let { atol, rtol, total, peak, stray } = figures;
  let [score, worst] = [0, start];
  for (let i = start; i < end; i++) {
    const magnitude = Math.abs(wanted[i]);
    const difference = Math.abs(got[i] - wanted[i]);
    if (difference < Infinity) {
      total += difference;
      if (magnitude > peak && magnitude < WORST) peak = magnitude;
      if (difference > atol) atol = difference;
      if (difference > rtol * magnitude && magnitude > 0) rtol = difference / magnitude;
      const unit = least + slope * magnitude;
      if (difference > score * unit && score < WORST / 2) {
        score = Math.min(difference / unit, WORST / 2);
        worst = i;
      }
    } else if (!Object.is(got[i], wanted[i])) {
      stray++;
      score = WORST;
      worst = i;
    }
  }
  Object.assign(figures, { atol, rtol, total, peak, stray, score: Math.max(score, figures.score) });
  return worst;
}

function base64({ buffer, byteOffset, byteLength }) {
  const bytes = new Uint8Array(buffer, byteOffset, byteLength);
  let text = "";
  for (let start = 0; start < byteLength; start += 8192) text += String.fromCharCode.apply(null, bytes.subarray(start, start + 8192));
  return btoa(text);
}

// A tensor as the result holds it: whole, or the elements `at` these flat indices.
function kept(tensor, at) {
  if (tensor.type === "string") return { ...formOf(tensor), strings: tensor.data };
  if (!at) return { ...formOf(tensor), data: base64(tensor.data) };
  return { ...formOf(tensor), at: base64(at), data: base64(tensor.data.constructor.from(at, (index) => tensor.data[index])) };
}

// For an elementwise op or a nearest Resize: the elements of an input that the output's elements `at` may come from.
function sourcesOf(at, outputDims, inputDims) {
  const sources = new Set();
  for (let rest of at) {
    let [found, stride] = [[0], 1];
    for (let back = 1; back <= inputDims.length; back++) {
      const [length, size] = [inputDims.at(-back), outputDims.at(-back) ?? 1];
      const middle = Math.floor((((rest % size) + 0.5) * length) / size);
      const reach = length === size ? 0 : Math.ceil(length / size / 2) + 1;
      const [from, to] = [Math.max(0, middle - reach), Math.min(length - 1, middle + reach)];
      found = found.flatMap((offset) => Array.from({ length: to - from + 1 }, (_, i) => offset + (from + i) * stride));
      [rest, stride] = [Math.floor(rest / size), stride * length];
    }
    found.forEach((index) => sources.add(index));
  }
  return Uint32Array.from(sources).sort();
}

// One node's record: its figures and, if it differs by more than rounding, its `count` worst elements. With `room`,
// in bytes, its inputs are kept whole if they fit, and its outputs too if they then do.
function recordOf(check, inputs, got, wanted, count, room = 0) {
  const bytesOf = (tensors) => tensors.reduce((sum, { data }) => sum + data.byteLength, 0);
  const hasInputs = room > 0 && bytesOf(inputs) <= room;
  const hasOutputs = hasInputs && bytesOf([...inputs, ...(got ?? [])]) <= room;
  const record = { score: got ? 0 : WORST, outputs: [] };
  if (hasInputs) record.inputs = inputs.map((tensor) => kept(tensor));
  for (const [position, tensor] of (got ?? []).entries()) {
    const other = wanted[position];
    if (!sameForm(tensor, other)) {
      record.outputs.push({ got: hasOutputs ? kept(tensor) : formOf(tensor), wanted: formOf(other) });
      record.score = WORST;
      continue;
    }
    const { figures, at } = compareTensors(tensor, other, check.outputs[position], count);
    const isTelling = figures.score > 1 || room > 0;
    const keep = (side) => (isTelling ? kept(side, at) : formOf(side));
    record.outputs.push(hasOutputs ? { figures, got: kept(tensor), wanted: formOf(other) } : { figures, got: keep(tensor), wanted: keep(other) });
    record.score = Math.max(record.score, figures.score);
    if (check.local && isTelling && !hasInputs) record.inputs = inputs.map((input) => kept(input, sourcesOf(at, tensor.dims, input.dims)));
  }
  return record;
}
