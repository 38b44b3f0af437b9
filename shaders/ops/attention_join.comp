{% extends "kernel.comp" %}
{% block compute %}
{% include "attention_join.glsl" %}

void compute(ivec3 at) { write(at.x, at.y, joined(at.x, at.y)); }
{% endblock %}
