#version {{ "430" if desktop else "310 es" }}
// Samplers default to lowp, which would cut what they fetch on mobile GPUs.
precision highp float;
precision highp int;
{% for prefix in ("", "i", "u") %}
{% for kind in ("sampler2D", "sampler2DArray", "image2D", "image2DArray") %}
precision highp {{ prefix }}{{ kind }};
{% endfor %}
{% endfor %}
#define OUTPUT_FORMAT {{ output_format }}

