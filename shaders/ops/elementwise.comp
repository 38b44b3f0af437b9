{% extends "kernel.comp" %}
{% block compute %}
// One invocation computes one texel. The epilogue is the whole of the work.
void compute(int invocation) {
    int row = invocation;
    int slice = peel(row, epilogue_slices);
    write(row, slice, {{ zero }});
}
{% endblock %}
