{% extends "kernel.comp" %}
{% import "row_statistics.glsl" as row_statistics %}
{% block compute %}
{{ row_statistics.declare_joins(statistics, group_size, 0) if threads > 1 }}
// A group of {{ threads }} threads goes along one row for each statistic, and once more to write it.
void compute(ivec3 at) {
    int thread = {{ "at.x" if threads > 1 else 0 }}, row = {{ "at.y" if threads > 1 else "at.x" }};
{{ row_statistics.compute(statistics, threads, "SLICES", "CHANNELS") }}
    for (int slice = thread; slice < SLICES; slice += {{ threads }}) {
        normalized_begin(slice);
        write(row, slice, normalized(row, slice{{ row_statistics.arguments(statistics) }}));
    }
}
{% endblock %}
