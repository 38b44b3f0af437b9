{% extends "kernel.comp" %}
{% block compute %}
// A texel is a key whose components compare in turn. No two keys are equal.
bool outranks(ivec4 a, ivec4 b) { return a.x != b.x ? a.x > b.x : a.y != b.y ? a.y > b.y : a.z > b.z; }

// One invocation finds the key of one rank in the union of two descending runs, by a binary
// search for how many of the keys before it come from the first run.
void compute(ivec3 at) {
    int line = at.x;
    int rank = pop_coordinate(line, MERGED_LENGTH);
    int pair = pop_coordinate(line, PAIRS);
    int first = (line * RUNS + pair * 2) * RUN_LENGTH;
    int second = first + RUN_LENGTH;
    int second_length = pair * 2 + 1 < RUNS ? RUN_LENGTH : 0;

    int low = max(rank - second_length, 0);
    int high = min(rank, RUN_LENGTH);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (outranks(load_keys(first + middle, 0), load_keys(second + rank - middle - 1, 0))) low = middle + 1;
        else high = middle;
    }

    const ivec4 nothing = ivec4(1 << 31);
    ivec4 a = low < RUN_LENGTH ? load_keys(first + low, 0) : nothing;
    ivec4 b = rank - low < second_length ? load_keys(second + rank - low, 0) : nothing;
    write(at.x, 0, outranks(a, b) ? a : b);
}
{% endblock %}
