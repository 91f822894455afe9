// The samples around each coordinate, and their weights, which add up to 1. Both are [coordinates, 2 * reach].
fn weight_of(source: i32, at: f32) -> f32 {
    let gap = abs(f32(source) - at) * p.narrowing;
{% if cubic %}
    // Keys' convolution kernel.
    let near = ((p.a + 2.0) * gap - (p.a + 3.0)) * gap * gap + 1.0;
    let far = p.a * (gap - 1.0) * (gap - 2.0) * (gap - 2.0);
    let weight = select(select(0.0, far, gap < 2.0), near, gap < 1.0);
{% else %}
    let weight = max(1.0 - gap, 0.0);
{% endif %}
    return select(weight, 0.0, p.exclude_outside != 0 && (source < 0 || source >= p.length));
}

fn main(i: i32) {
    let at = coordinates(i);
    let first = i32(floor(at)) + 1 - p.reach;
    let taps = 2 * p.reach;
    var total = 0.0;
    for (var tap = 0; tap < taps; tap++) {
        total += weight_of(first + tap, at);
    }
    for (var tap = 0; tap < taps; tap++) {
        let weight = weight_of(first + tap, at);
        set_sources(i * taps + tap, clamp(first + tap, 0, p.length - 1));
        set_weights(i * taps + tap, select(weight / total, weight, total == 0.0 || total == 1.0));
    }
}
