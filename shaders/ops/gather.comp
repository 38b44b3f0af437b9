{% extends "kernel.comp" %}
{% block compute %}
// One invocation copies one texel from the table row that an index names.
void compute(int invocation) {
    int row = invocation;
    int slice = peel(row, epilogue_slices);
    int index = clamp(load_indices(row >> 2)[row & 3], 0, last_row);
    write(row, slice, load_table(index * epilogue_slices.value + slice));
}
{% endblock %}
