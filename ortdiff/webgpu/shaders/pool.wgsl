// Windows along one axis: x is [outer, length, inner], and y is [outer, size, inner]. Padding is never read.
fn main(i: i32) {
    let row = i / p.inner;
    let outer = row / p.size;
    let start = (row - outer * p.size) * p.stride - p.before;
    let base = (outer * p.length - row) * p.inner + i;
    var total = {{ "0.0" if combine == "add" else "lowest_%s()" % kind }};
    var found = -1;
    for (var tap = 0; tap < p.taps; tap++) {
        let position = start + tap * p.dilation;
        if position < 0 || position >= p.length { continue; }
        let at = base + position * p.inner;
        let value = x(at);
{% if indexed %}
        if found < 0 || less_{{ kind }}(total, value) {
            total = value;
            found = origins(at);
        }
{% elif combine == "max" %}
        total = select(total, value, less_{{ kind }}(total, value));
{% else %}
        total = {{ add }}(total, value);
{% endif %}
    }
    set_y(i, total);
{% if indexed %}
    set_winners(i, found);
{% endif %}
}
