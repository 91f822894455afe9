// Each axis is a vec4i: its size, then its strides in a and b. y is [batches, rows, columns], in whole vec4s.

// Where a column lies in b. The last tile repeats the last column.
fn column_offset(column: i32) -> i32 {
    let within = min(column, p.columns.x * p.lines.x - 1);
    let line = i32(u32(within) / u32(p.columns.x));
    return line * p.lines.z + (within - line * p.columns.x) * p.columns.z;
}

fn main(i: i32) {
    let tile = {{ "workgroup_index" if team > 1 else "i" }};
    let strip = tile / p.row_tiles;
    let batch = strip / p.column_tiles;
    let row = (tile - strip * p.row_tiles) * {{ rows }};
    let column = ((strip - batch * p.column_tiles) * {{ team }} + i % {{ team }}) * {{ columns }};
    var at = p.start.yz;
    var rest = batch;
{% for axis in range(batch_rank) %}
    at += rest % p.batch{{ axis }}.x * p.batch{{ axis }}.yz;
    rest /= p.batch{{ axis }}.x;
{% endfor %}
    let width = (p.columns.x * p.lines.x + 3) / 4 * 4;
    let corner = (batch * p.rows.x + row) * width + column;
{% for r in range(rows) %}
    let row{{ r }} = min(row + {{ r }}, p.rows.x - 1) * p.rows.y;
  {% for c in range(columns) %}
    {% if continues %}
    var sum{{ r }}_{{ c }} = earlier(select(0, corner + {{ r }} * width + {{ c }}, row + {{ r }} < p.rows.x && column + {{ c }} < width));
    {% else %}
    var sum{{ r }}_{{ c }} = y_t();
    {% endif %}
  {% endfor %}
{% endfor %}
{% for c in range(columns) %}
    let column{{ c }} = column_offset(column + {{ c }});
{% endfor %}

{% for axis in range(sum_rank) %}
    var count{{ axis }} = 0;
{% endfor %}
    for (var done = 0; done < p.steps; done++) {
{% for c in range(columns) %}
        let b{{ c }} = b(at.y + column{{ c }});
{% endfor %}
{% for r in range(rows) %}
        let a{{ r }} = a(at.x + row{{ r }});
  {% for c in range(columns) %}
    {% if packed %}
        sum{{ r }}_{{ c }} += dot(a{{ r }}, b{{ c }});
    {% else %}
        sum{{ r }}_{{ c }} = {{ add }}(sum{{ r }}_{{ c }}, mul_{{ kind }}(a{{ r }}, b{{ c }}));
    {% endif %}
  {% endfor %}
{% endfor %}
        // The summed axes advance like an odometer, in one loop and with no division.
        var carry = 1;
{% for axis in range(sum_rank) %}
        {
            let wraps = i32(count{{ axis }} + carry == p.sum{{ axis }}.x);
            let moves = carry - wraps * p.sum{{ axis }}.x;
            count{{ axis }} += moves;
            at += moves * p.sum{{ axis }}.yz;
            carry = wraps;
        }
{% endfor %}
    }

{% for r in range(rows) %}
    if row + {{ r }} < p.rows.x {
        let added = select(y_t(), bias((row + {{ r }}) * p.biased), p.biased != 0);
  {% for c in range(0, columns, lanes) %}
        if column + {{ c }} < width {
            set_y((corner + {{ r }} * width + {{ c }}) >> {{ 2 if lanes > 1 else 0 }}u, {{ "vec4" if lanes > 1 else "y_t" }}(
    {% for lane in range(lanes) %}
                {{ add }}(sum{{ r }}_{{ c + lane }}, added),
    {% endfor %}
            ));
        }
  {% endfor %}
    }
{% endfor %}
}
