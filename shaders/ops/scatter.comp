{% extends "kernel.comp" %}
{% block compute %}
// One invocation adds up the updates that name its row. Searching from the output's side needs
// no atomics, and repeated indices add in a fixed order.
void compute(int invocation) {
    int row = invocation;
    int slice = peel(row, epilogue_slices);
    int part = row;
    int wanted = peel(part, output_rows);

    {{ T }} total = {{ zero }};
    int last_update = min((part + 1) * steps_per_part, steps);
    for (int update = part * steps_per_part; update < last_update; ++update) {
        if (load_indices(update >> 2)[update & 3] == wanted) {
            total = add(total, load_updates(update * epilogue_slices.value + slice));
        }
    }
    write(row, slice, total);
}
{% endblock %}
