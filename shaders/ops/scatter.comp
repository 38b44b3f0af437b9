{% extends "kernel.comp" %}
{% block compute %}
// One invocation adds up the updates that name its row. Searching from the output's side needs
// no atomics, and repeated indices add in a fixed order.
void compute(ivec3 at) {
    int row = at.x, slice = at.y, part = at.z;
    {{ T }} total = {{ zero }};
    int last_update = min((part + 1) * STEPS_PER_PART, STEPS);
    for (int update = part * STEPS_PER_PART; update < last_update; ++update) {
        if (load_indices(0, update >> 2)[update & 3] == row) total = add(total, load_updates(update, slice));
    }
    write(part * ROWS + row, slice, total);
}
{% endblock %}
