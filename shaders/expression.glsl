{# An elementwise expression as a function of (row, slice), with a reader for each operand. #}

{# Turns `index` into a position in the operand's tensor; `inside` is false in its padding. #}
{% macro follow_views(operand) %}
    bool inside = true;
{% for rank in operand.view_ranks %}
{% set view = operand.name ~ "_view" ~ loop.index0 %}
    int position{{ loop.index0 }} = {{ view }}_offset;
{% set position = "position" ~ loop.index0 %}
{% for axis in range(rank - 1, 0, -1) %}
    {{ position }} += step_along({{ view }}_axis{{ axis }}, peel(index, {{ view }}_axis{{ axis }}.size), inside);
{% endfor %}
{% if rank %}
    {{ position }} += step_along({{ view }}_axis0, index, inside);
{% endif %}
    index = {{ "inside ? " ~ position ~ " : 0" if operand.padded else position }};
{% endfor %}
{% endmacro %}

{% macro give(operand, value) -%}
return {{ "inside ? " ~ value ~ " : splat(" ~ operand.name ~ "_fill)" if operand.padded else value }};
{%- endmacro %}

{% macro element_reader(operand) %}
// One element, in every lane.
{{ operand.type }} {{ operand.name }}_element(int index) {
{{ follow_views(operand) }}    int channel = peel(index, {{ operand.name }}_channels);
    int texel = index * (({{ operand.name }}_channels.value + 3) >> 2) + (channel >> 2);
    {{ give(operand, "spread(load_" ~ operand.tensor ~ "(texel), channel & 3)") }}
}
{% endmacro %}

{% macro reader(operand, scope) %}
{% if operand.mode in ("element", "lanes", "table") %}
{{ element_reader(operand) }}
{%- endif %}
{% if operand.mode == "channel" %}
{{ operand.type }} {{ operand.name }}_of_slice;
{% elif operand.mode == "table" %}
{{ operand.type }} {{ operand.name }}(ivec4 index) {
    index = clamp(index, 0, {{ operand.name }}_last);
    return interleave({% for lane in "xyzw" %}{{ operand.name }}_element(index.{{ lane }}){{ ", " if not loop.last }}{% endfor %});
}
{% elif operand.mode != "uniform" %}
{{ operand.type }} {{ operand.name }}(int row, int slice) {
{% if operand.mode == "texels" %}
    int index = row * {{ scope }}_slices.value + slice;
{{ follow_views(operand) }}    {{ give(operand, "load_" ~ operand.tensor ~ "(index)") }}
{% elif operand.mode == "rows" %}
    int index = row;
{{ follow_views(operand) }}    {{ give(operand, "load_" ~ operand.tensor ~ "(index * " ~ scope ~ "_slices.value + slice)") }}
{% elif operand.mode == "element" %}
    return {{ operand.name }}_element(row * {{ scope }}_channels + slice * 4);
{% else %}
    ivec4 index = row * {{ scope }}_channels + min(slice * 4 + ivec4(0, 1, 2, 3), {{ scope }}_channels - 1);
{% for lane in range(operand.lanes) %}
    {{ operand.type }} lane{{ lane }} = {{ operand.name }}_element(index[{{ lane }}]);
{% endfor %}
    return interleave({% for lane in range(4) %}lane{{ lane if lane < operand.lanes else 0 }}{{ ", " if not loop.last }}{% endfor %});
{% endif %}
}
{% endif %}
{% endmacro %}

{% macro define(expression) %}
{% for operand in expression.operands %}
{{ reader(operand, expression.name) }}
{%- endfor %}
void {{ expression.name }}_begin(int slice) {
{% for operand in expression.operands if operand.mode == "channel" %}
    {{ operand.name }}_of_slice = load_{{ operand.tensor }}(slice);
{% endfor %}
}

{{ expression.type }} {{ expression.name }}(int row, int slice{{ ", " ~ expression.result_type ~ " result" if expression.result_type }}) {
{% for operand in expression.operands if operand.mode != "table" %}
{% if operand.mode == "uniform" %}
    {{ operand.type }} {{ operand.variable }} = splat({{ operand.name }});
{% elif operand.mode == "channel" %}
    {{ operand.type }} {{ operand.variable }} = {{ operand.name }}_of_slice;
{% else %}
    {{ operand.type }} {{ operand.variable }} = {{ operand.name }}(row, slice);
{% endif %}
{% endfor %}
{% for step in expression.steps %}
{% set call = step.function ~ "(" ~ step.arguments | join(", ") ~ ")" %}
    {{ step.type }} {{ step.variable }} = {{ "as_" ~ step.narrow_to ~ "(" ~ call ~ ")" if step.narrow_to else call }};
{% endfor %}
    return {{ expression.value }};
}
{% endmacro %}
