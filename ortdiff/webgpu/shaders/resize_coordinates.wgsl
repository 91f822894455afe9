// Where sample i of `size` lies among the `length` samples of the input.

// i * above / below. Only the fraction comes from a division of floats, so a whole result is exact.
fn ratio(i: i32, above: i32, below: i32) -> f32 {
    let parts = div_rem_u64(mul_wide(u32(i), u32(above)), vec2(u32(below), 0u));
    return f32(parts.x) + gpu_div(f32(parts.z), f32(below));
}

fn main(i: i32) {
    let last = f32(p.length - 1);
    let steps = max(p.size - 1, 1);
    let centre = gpu_div(f32(i) + 0.5, p.scale);
{% if transform == "asymmetric" %}
    set_at(i, {{ "ratio(i, p.length, p.size)" if in_integers else "gpu_div(f32(i), p.scale)" }});
{% elif transform == "align_corners" %}
    set_at(i, {{ "ratio(i, p.length - 1, steps)" if in_integers else "gpu_div(f32(i) * last, f32(steps))" }});
{% elif transform == "half_pixel" %}
    set_at(i, centre - 0.5);
{% elif transform == "pytorch_half_pixel" %}
    set_at(i, select(0.0, centre - 0.5, p.size > 1));
{% elif transform == "tf_half_pixel_for_nn" %}
    set_at(i, centre);
{% elif transform == "half_pixel_symmetric" %}
    let margin = 0.5 * f32(p.length) * (1.0 - f32(p.size) / (p.scale * f32(p.length)));
    set_at(i, margin + centre - 0.5);
{% else %}
    let cropped = p.start * last + gpu_div(f32(i) * (p.end - p.start) * last, f32(steps));
    set_at(i, select(0.5 * (p.start + p.end) * last, cropped, p.size > 1));
{% endif %}
}
