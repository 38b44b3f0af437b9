{% extends "kernel.comp" %}
{% block compute %}
// One invocation computes one texel. The epilogue does all of the work.
void compute(ivec3 at) { write(at.x, at.y, {{ zero }}); }
{% endblock %}
