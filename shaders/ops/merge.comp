{% extends "kernel.comp" %}
{% block compute %}
// A texel is a key whose components compare in turn. No two keys are equal.
bool outranks(ivec4 a, ivec4 b) { return a.x != b.x ? a.x > b.x : a.y != b.y ? a.y > b.y : a.z > b.z; }

// One invocation finds the key of one rank in the union of two descending runs, by a binary
// search for how many of the keys before it come from the first run.
void compute(int invocation) {
    int line = invocation;
    int rank = peel(line, merged_length);
    int pair = peel(line, pairs);
    int first = (line * runs + pair * 2) * run_length;
    int second = first + run_length;
    int second_length = pair * 2 + 1 < runs ? run_length : 0;

    int low = max(rank - second_length, 0);
    int high = min(rank, run_length);
    while (low < high) {
        int middle = (low + high) >> 1;
        if (outranks(load_keys(first + middle), load_keys(second + rank - middle - 1))) low = middle + 1;
        else high = middle;
    }

    const ivec4 nothing = ivec4(1 << 31);
    ivec4 a = low < run_length ? load_keys(first + low) : nothing;
    ivec4 b = rank - low < second_length ? load_keys(second + rank - low) : nothing;
    write(invocation, 0, outranks(a, b) ? a : b);
}
{% endblock %}
