{% extends "kernel.comp" %}
{% import "team.glsl" as teams %}
{% block compute %}
{% if team > 1 %}
{{ teams.joiner("join", T, combine, group_size) }}
{% endif %}
// A team of {{ team }} computes one texel, each member taking every {{ team }}th step. A step is a row of the
// source, or one of its slices where the channels are what is reduced.
void compute(ivec3 at) {
    int member = {{ "at.x" if team > 1 else 0 }}, row = {{ "at.z" if team > 1 else "at.x" }}, slice = at.y;
    int part = row;
    int inner = peel(part, INNER_ROWS);
    int outer = peel(part, OUTER_ROWS);
    {{ T }} total = splat(IDENTITY);
{% if not over_channels %}
    term_begin(slice);
{% endif %}
    int last_step = min((part + 1) * STEPS_PER_PART, STEPS);
    for (int step = part * STEPS_PER_PART + member; step < last_step; step += {{ team }}) {
{% if over_channels %}
        term_begin(step);
        {{ T }} value = pick(lanes_below(SOURCE_CHANNELS - step * 4), term(outer, step), splat(IDENTITY));
{% else %}
        {{ T }} value = term((outer * STEPS + step) * INNER_ROWS.value + inner, slice);
{% endif %}
        total = {{ combine }}(total, value);
    }
{% if over_channels %}
    total = {{ teams.across_lanes(combine, "total") }};
{% endif %}
{% if team > 1 %}
    total = join(total);
{% endif %}
    if (member == 0) write(row, slice, total);
}
{% endblock %}
