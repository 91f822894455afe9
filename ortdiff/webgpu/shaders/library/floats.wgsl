// A compiler may assume that no float is NaN or infinite, so those are told by their bits.
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_inf(x: f32) -> bool { return magnitude_bits(x) == 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
fn is_zero(x: f32) -> bool { return magnitude_bits(x) == 0u; }
fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }

// A constant expression may not be NaN or infinite. The uniform, which is never negative, makes it a run-time one.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits | (u32(p.threads) >> 31u)); }
fn nan() -> f32 { return from_bits(0x7fc00000u); }
fn infinity() -> f32 { return from_bits(0x7f800000u); }
fn minus_infinity() -> f32 { return from_bits(0xff800000u); }

fn copy_sign(magnitude: f32, signed_value: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(signed_value) & 0x80000000u));
}

// `result`, unless `x` is NaN.
fn keep_nan(x: f32, result: f32) -> f32 { return select(result, x, is_nan(x)); }

// To nearest, ties to even. quantizeToF16 may flush subnormals, and is undefined on overflow.
fn round_to_half(x: f32) -> f32 {
    let bits = magnitude_bits(x);
    let normal = (bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u;
    let subnormal = bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f);
    var rounded = select(normal, subnormal, bits < 0x38800000u);
    rounded = select(rounded, 0x7f800000u, bits >= 0x477ff000u);
    return keep_nan(x, copy_sign(bitcast<f32>(rounded), x));
}

// A term joins a float16 total.
fn add_in_half(total: f32, term: f32) -> f32 { return round_to_half(total + round_to_half(term)); }
fn mul_in_half(total: f32, term: f32) -> f32 { return round_to_half(total * round_to_half(term)); }

fn is_normal_half(x: f32) -> bool { return magnitude_bits(x) - 0x38800000u < 0x477fe000u - 0x38800000u; }
// WGSL bounds the error only for divisors up to 2^14, whose reciprocals are normal.
fn half_div(a: f16, b: f16) -> f16 { return select(a / b, f16(f32(a) / f32(b)), abs(b) > 16384.0); }
