{% extends "kernel.comp" %}
{% block compute %}
// One invocation computes one texel. The epilogue is the whole of the work.
void compute(ivec3 at) { write(at.x, at.y, {{ zero }}); }
{% endblock %}
