// x is [outer, size, inner], and y is [outer, chunks, inner].
fn before(v: x_t) -> x_t { return {{ before }}; }
fn after(v: x_t, count: f32) -> x_t { return {{ after }}; }

fn main(i: i32) {
    let row = i / p.inner;
    let outer = row / p.chunks;
    let first = (row - outer * p.chunks) * {{ chunk }};
    var at = (outer * p.size + first - row) * p.inner + i;
    var total = {{ start }};
    for (var left = min({{ chunk }}, p.size - first); left > 0; left -= {{ block }}) {
        var part = {{ start }};
        for (var steps = min({{ block }}, left); steps > 0; steps--) {
            part = {{ combine }}(part, before(x(at)));
            at += p.inner;
        }
        total = {{ combine }}(total, part);
    }
    set_y(i, after(total, p.count));
}
