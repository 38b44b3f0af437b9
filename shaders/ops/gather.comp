{% extends "kernel.comp" %}
{% block compute %}
// One invocation copies one texel from the table row that an index names.
void compute(ivec3 at) {
    int row = at.x, slice = at.y;
    int index = clamp(load_indices(0, row >> 2)[row & 3], 0, LAST_ROW);
    write(row, slice, load_table(index, slice));
}
{% endblock %}
