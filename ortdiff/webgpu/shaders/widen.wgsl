// Four elements as the host holds them become four words.
fn main(i: i32) {
    let packed = x(i);
{% if dtype == "float16" %}
    // By their bits: unpack2x16float may flush subnormals, and defines nothing for an infinity or a NaN.
    let halves = vec4(packed.x, packed.x >> 16u, packed.y, packed.y >> 16u);
    let magnitude = halves & vec4(0x7fffu);
    let bias = select(vec4(0x38000000u), vec4(0x70000000u), magnitude >= vec4(0x7c00u));
    let subnormal = bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f);
    let widened = select((magnitude << vec4(13u)) + bias, subnormal, magnitude < vec4(0x400u));
    set_y(i, widened | ((halves & vec4(0x8000u)) << vec4(16u)));
{% elif dtype == "int8" %}
    set_y(i, bitcast<vec4u>(bitcast<vec4i>(vec4(packed) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u)));
{% else %}
    set_y(i, (vec4(packed) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu));
{% endif %}
}
