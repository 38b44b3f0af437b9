{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% if threads > 1 %}
{{ reduction.across_threads("join", T, combine, group_size, reduction_fan_in) }}
{% endif %}
// A group of {{ threads }} threads computes one texel, each thread taking every {{ threads }}th step. A step is a row of the
// source, or one of its slices where the channels are what is reduced.
void compute(ivec3 at) {
    int thread = {{ "at.x" if threads > 1 else 0 }}, row = {{ "at.z" if threads > 1 else "at.x" }}, slice = at.y;
    int part = row;
    int inner = pop_coordinate(part, INNER_ROWS);
    int outer = pop_coordinate(part, OUTER_ROWS);
    {{ T }} total = splat(IDENTITY);
{% if not over_channels %}
    term_begin(slice);
{% endif %}
    int last_step = min((part + 1) * STEPS_PER_PART, STEPS);
    for (int step = part * STEPS_PER_PART + thread; step < last_step; step += {{ threads }}) {
{% if over_channels %}
        term_begin(step);
        {{ T }} value = pick(lanes_below(SOURCE_CHANNELS - step * 4), term(outer, step), splat(IDENTITY));
{% else %}
        {{ T }} value = term((outer * STEPS + step) * INNER_ROWS.value + inner, slice);
{% endif %}
        total = {{ combine }}(total, value);
    }
{% if over_channels %}
    total = {{ reduction.across_lanes(combine, "total") }};
{% endif %}
{% if threads > 1 %}
    total = join(total);
{% endif %}
    if (thread == 0) write(row, slice, total);
}
{% endblock %}
