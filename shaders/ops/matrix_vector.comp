{% extends "kernel.comp" %}
{% import "team.glsl" as teams %}
{% block compute %}
{% include "product.glsl" %}
{% if team > 1 %}

{{ teams.joiner("join", T, "add", group_size, axis=1) }}
{%- endif %}

// A team of {{ team }} sums {{ tile_slices }} output slices of one row, each member taking every {{ team }}th step.
void compute(ivec3 at) {
    int first_slice = at.x * {{ tile_slices }}, member = at.y, group = at.z;
    int row = peel(group, BY_PIXELS) * PIXEL_STRIDE;
    row += group * GROUP_STRIDE;
    source_place place = source_row(row);
{% for s in range(tile_slices) %}
    {{ Sum }} sum{{ s }} = {{ Sum }}(0);
{% endfor %}
    for (int step = member; step < STEPS; step += {{ team }}) {
        Inputs x = inputs_at(place, step, true);
{% for s in range(tile_slices) %}
        sum{{ s }} = accumulate(sum{{ s }}, weights_at(group * TAP_ROWS, step, weights_slice(first_slice + {{ s }})), x);
{% endfor %}
    }
{% if team > 1 %}
    {{ T }} total = join({{ T }}(sum0));
    if (member == 0) write(row, first_slice, total);
{% else %}
{% for s in range(tile_slices) %}
    if (first_slice + {{ s }} < SLICES) write(row, first_slice + {{ s }}, {{ T }}(sum{{ s }}));
{% endfor %}
{% endif %}
}
{% endblock %}
