// A word holds its first code in its lowest bits. y is [rows, words * codes]; scales and zeros are [rows, blocks].
{% set codes = 32 // bits %}
fn main(i: i32) {
    let at = p.first_word + i;
    let row = i32(u32(at) / u32(p.words));
    let term = (at - row * p.words) * {{ codes }};
    let word = vec4(packed(at));
{% if not grouped %}
    let block = row * p.blocks + i32(u32(term) / u32(p.block_size));
    let scale = scales(block);
    let zero = {{ "f32(zeros(block))" if has_zeros else "%d.0" % 2 ** (bits - 1) }};
{% endif %}
{% for quad in range(codes // 4) %}
    {
  {% if grouped %}
        var scale = vec4f();
        var zero = vec4({{ 2 ** (bits - 1) }}.0);
    {% for lane in range(4) %}
        {
            let block = row * p.blocks + wrap_index(groups_i32(min(term + {{ quad * 4 + lane }}, p.terms - 1)), p.blocks);
            scale[{{ lane }}] = scales(block);
            {{ "zero[%d] = f32(zeros(block));" % lane if has_zeros else "" }}
        }
    {% endfor %}
  {% endif %}
        let codes = (word >> ((vec4(0u, 1u, 2u, 3u) + {{ quad * 4 }}u) * {{ bits }}u)) & vec4({{ 2 ** bits - 1 }}u);
        set_y(i * {{ codes // 4 }} + {{ quad }}, (vec4f(vec4i(codes)) - zero) * scale);
    }
{% endfor %}
}
