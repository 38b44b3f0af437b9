{% extends "kernel.comp" %}
{% import "row_statistics.glsl" as row_statistics %}
{% block compute %}
{{ row_statistics.declare_joins(statistics, group_size, reduction_fan_in) if threads > 1 }}
// A group of {{ threads }} threads reads one row once for each statistic, and once more to write the result.
void compute(ivec3 at) {
    int thread = {{ "at.x" if threads > 1 else 0 }}, row = {{ "at.y" if threads > 1 else "at.x" }};
{{ row_statistics.compute(statistics, threads, "SLICES", "CHANNELS", row_unroll) }}
{% call row_statistics.over_slices("normalized", Normalized, statistics, threads, "SLICES", row_unroll) %}
        write(row, slice, value);
{% endcall %}
}
{% endblock %}
