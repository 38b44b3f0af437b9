{% extends "kernel.comp" %}
{% block compute %}
// Combines every {{ team }}th step of one result, from step `member` on. A step is a row of the
// source, or one of its slices where the channels are what is reduced.
{{ T }} combine_steps(int row, int slice, int member) {
    int part = row;
    int inner = peel(part, inner_rows);
    int outer = peel(part, outer_rows);
    {{ T }} total = splat(identity);
{% if not over_channels %}
    prologue_begin(slice);
{% endif %}
    int last_step = min((part + 1) * steps_per_part, steps);
    for (int step = part * steps_per_part + member; step < last_step; step += {{ team }}) {
{% if over_channels %}
        prologue_begin(step);
        {{ T }} value = pick(lanes_below(prologue_channels - step * 4), prologue(outer, step), splat(identity));
{% else %}
        {{ T }} value = prologue((outer * steps + step) * inner_rows.value + inner, slice);
{% endif %}
        total = {{ combine }}(total, value);
    }
{% if over_channels %}
    total = {{ combine }}({{ combine }}(spread(total, 0), spread(total, 1)), {{ combine }}(spread(total, 2), spread(total, 3)));
{% endif %}
    return total;
}
{% endblock %}

{% block main %}
{% if team == 1 %}
// One invocation computes one texel.
void main() {
    load_parameters();
    int row = first_invocation + int(gl_GlobalInvocationID.x);
    if (row >= invocations) return;
    int slice = peel(row, epilogue_slices);
    write(row, slice, combine_steps(row, slice, 0));
}
{% else %}
shared {{ T }} totals[{{ team }}];

// One work group computes one texel, and joins its members' totals in a tree.
void main() {
    load_parameters();
    int member = int(gl_LocalInvocationID.x);
    int row = first_invocation / {{ team }} + int(gl_WorkGroupID.x);
    int slice = peel(row, epilogue_slices);
    totals[member] = combine_steps(row, slice, member);
    for (int span = {{ team // 2 }}; span > 0; span >>= 1) {
        memoryBarrierShared();
        barrier();
        if (member < span) totals[member] = {{ combine }}(totals[member], totals[member + span]);
    }
    if (member == 0) write(row, slice, totals[0]);
}
{% endif %}
{% endblock %}
