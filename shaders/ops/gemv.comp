{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% include "gemm.glsl" %}
{% if threads > 1 %}

{{ reduction.across_threads("join", T, "add", group_size, axis=1) }}
{%- endif %}
{% if prologue %}
{% include "prologue.glsl" %}
{% endif %}

// A group of {{ threads }} threads sums {{ tile_slices }} output slices of one row, each thread taking every {{ threads }}th step.
void compute(ivec3 at) {
{% if prologue %}
    stage_source();
{% endif %}
    int first_slice = at.x * {{ tile_slices }}, thread = at.y, group = at.z;
    int row = peel(group, BY_PIXELS) * PIXEL_STRIDE;
    row += group * GROUP_STRIDE;
{% if is_routed %}
    group = load_experts(row, 0).x;
    first_block = group * (STEPS >> BLOCK_SHIFT);
{% endif %}
    source_place place = source_row(row);
{% for s in range(tile_slices) %}
    {{ Sum }} sum{{ s }} = {{ Sum }}(0);
{% endfor %}
    for (int step = thread; step < STEPS; step += {{ threads }}) {
        Inputs x = inputs_at(place, step, true);
{% for s in range(tile_slices) %}
        sum{{ s }} = accumulate(sum{{ s }}, weights_at(group * TAP_ROWS, step, weights_slice(first_slice + {{ s }})), x);
{% endfor %}
    }
{% if threads > 1 %}
    {{ T }} total = join({{ T }}(sum0));
    if (thread == 0) write(row, first_slice, total);
{% else %}
{% for s in range(tile_slices) %}
    if (first_slice + {{ s }} < SLICES) write(row, first_slice + {{ s }}, {{ T }}(sum{{ s }}));
{% endfor %}
{% endif %}
}
{% endblock %}
