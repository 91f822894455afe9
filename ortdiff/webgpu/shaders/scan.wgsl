// x and y are [outer, size, inner]; starts and totals are [outer, chunks, inner].
fn main(i: i32) {
    let row = i / p.inner;
    let outer = row / p.chunks;
    let first = p.skipped + (row - outer * p.chunks) * {{ chunk }};
    let stride = select(p.inner, -p.inner, p.reverse != 0);
    var at = (outer * p.size + select(first, p.size - 1 - first, p.reverse != 0) - row) * p.inner + i;
    var total = starts(i);
    for (var left = min({{ chunk }}, p.size - first); left > 0; left--) {
        let next = {{ combine }}(total, x(at));
        set_y(at, select(next, total, p.exclusive != 0));
        total = next;
        at += stride;
    }
    set_totals(i, total);
}
