{% extends "kernel.comp" %}
{% block compute %}
// One invocation copies one texel from the table row that an index names.
void compute(ivec3 at) {
    int row = at.x, slice = at.y;
    index_of_begin(0);
    int index = clamp(index_of(row, 0).x, 0, LAST_ROW);
    write(row, slice, load_table(index, slice));
}
{% endblock %}
