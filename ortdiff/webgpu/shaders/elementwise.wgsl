{{ helpers }}
{% if simulated_half %}
const ERROR_STEP = 0x2000;  // one ULP of f16
{% endif %}

{% if as_written %}
fn apply_as_written({% for name, _ in operands %}{{ name }}: f16, {% endfor %}) -> f16 {
  {% for name, is_float in numbers %}
    let {{ name }} = {{ "f16" if is_float else "" }}(p.{{ name }});
  {% endfor %}
    {{ code }}
}

fn apply({% for name, _ in operands %}{{ name }}: f32, {% endfor %}) -> f32 {
    return f32(apply_as_written({% for name, _ in operands %}f16({{ name }}), {% endfor %}));
}
{% else %}
fn apply({% for name, _ in operands %}{{ name }}: in_{{ name }}_t, {% endfor %}) -> {{ "bool" if predicate else "out_t" }} {
  {% for name, _ in numbers %}
    let {{ name }} = p.{{ name }};
  {% endfor %}
    {{ code }}
}
{% endif %}

{% if native_half %}
fn apply_half({% for name, _ in operands %}{{ name }}: f16, {% endfor %}) -> f16 {
    {{ code | replace("gpu_div", "half_div") | replace("gpu_sqrt", "sqrt") }}
}

// WGSL leaves overflow and NaN undefined, and may flush subnormals: there the f32 result decides.
fn apply_natively({% for name, _ in operands %}{{ name }}: f32, {% endfor %}) -> f32 {
    let wide = round_to_half(apply({% for name, _ in operands %}{{ name }}, {% endfor %}));
    let ordinary = is_normal_half(wide){% for name, _ in operands %} && is_normal_half({{ name }}){% endfor %};
    return select(wide, f32(apply_half({% for name, _ in operands %}f16({{ name }}), {% endfor %})), ordinary);
}
{% endif %}

fn main(i: i32) {
{% for name, pattern in operands %}
  {% if pattern in ("cyclic", "runs") %}
    let turn_{{ name }} = u32(i * {{ lanes }}) / u32(p.{{ name }}_repeat);
    var left_{{ name }} = (i32(turn_{{ name }}) + 1) * p.{{ name }}_repeat - i * {{ lanes }};
    var at_{{ name }} = i32(turn_{{ name }} % u32(p.{{ name }}_size));
  {% endif %}
  {% if pattern == "runs" %}
    let this_{{ name }} = in_{{ name }}(at_{{ name }});
    let next_{{ name }} = in_{{ name }}(select(at_{{ name }} + 1, 0, at_{{ name }} + 1 == p.{{ name }}_size));
    {% for lane in range(lanes) %}
    let v{{ lane }}_{{ name }} = select(next_{{ name }}, this_{{ name }}, left_{{ name }} > {{ lane }});
    {% endfor %}
  {% elif pattern == "cyclic" %}
    {% for lane in range(lanes) %}
    let v{{ lane }}_{{ name }} = in_{{ name }}(at_{{ name }});
    left_{{ name }}--;
    at_{{ name }} += i32(left_{{ name }} == 0);
    at_{{ name }} = select(at_{{ name }}, 0, at_{{ name }} == p.{{ name }}_size);
    left_{{ name }} = select(left_{{ name }}, p.{{ name }}_repeat, left_{{ name }} == 0);
    {% endfor %}
  {% else %}
    let all_{{ name }} = in_{{ name }}({{ {"dense": "i", "single": "0", "rows": "i %% (p.%s_size >> 2u)" % name}[pattern] }});
    {% for lane in range(lanes) %}
    let v{{ lane }}_{{ name }} = all_{{ name }}{{ "[%d]" % lane if pattern != "single" and lanes > 1 else "" }};
    {% endfor %}
  {% endif %}
{% endfor %}
    set_out(i, {{ "vec4" if lanes > 1 else "out_t" }}(
{% for lane in range(lanes) %}
        out_t({{ "apply_natively" if native_half else "apply" }}({% for name, _ in operands %}v{{ lane }}_{{ name }}, {% endfor %})),
{% endfor %}
    ));
}
