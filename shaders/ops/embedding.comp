{% extends "kernel.comp" %}
{% block compute %}
{% include "weights.glsl" %}

// One invocation decodes one slice of a table's row, which is one output's weights.
void compute(ivec3 at) {
    int row = at.x, slice = at.y;
    int index = clamp(load_indices(0, row >> 2)[row & 3], 0, LAST_ROW);
    Weights w = weights_at(0, slice / {{ weights.step_slices }}, index >> 2);
    vec4 value = vec4(0);
{% for depth in range(weights.step_depth) %}
    if (slice % {{ weights.step_slices }} == {{ depth // 4 }}) value[{{ depth % 4 }}] = spread(w.at_depth[{{ depth }}] * w.scale, index & 3).x;
{% endfor %}
    write(row, slice, value);
}
{% endblock %}
