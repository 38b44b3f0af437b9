#version {{ "430" if desktop else "310 es" }}
// kernel: {{ kernel }}
{% if desktop %}
// GLSL 4.30 ignores precision on numbers, and forbids it on samplers and images.
#define highp
{% else %}
precision highp float;
precision highp int;
{% endif %}

