#version {{ "430" if desktop else "310 es" }}
// kernel: {{ kernel }}
{% if desktop %}
// GLSL 4.30 ignores it on numbers, and allows none on samplers and images.
#define highp
{% else %}
precision highp float;
precision highp int;
{% endif %}

