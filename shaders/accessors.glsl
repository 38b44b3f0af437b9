{# Loads and stores by texel index. Nothing else knows how a tensor is stored. #}

{% macro position(tensor, index) -%}
{% if tensor.picture_width -%}
ivec2({{ index }} % {{ tensor.picture_width }}, {{ index }} / {{ tensor.picture_width }})
{%- else -%}
{{ "fold_layered" if tensor.layered else "fold" }}({{ index }})
{%- endif %}
{%- endmacro %}

{% macro fetch(tensor, index) -%}
{% if tensor.access == "image" -%}
imageLoad({{ tensor.name }}_texels, {{ position(tensor, index) }})
{%- elif tensor.access == "sampler" -%}
texelFetch({{ tensor.name }}_texels, {{ position(tensor, index) }}, 0)
{%- else -%}
{{ tensor.name }}_texels[{{ index }}]
{%- endif %}
{%- endmacro %}

{% macro reader(tensor) %}
{% set opaque = tensor.prefix ~ tensor.access ~ ("2DArray" if tensor.layered else "2D") %}
{% if tensor.access == "image" %}
layout(binding = {{ tensor.unit }}, {{ tensor.format }}) readonly restrict uniform {{ opaque }} {{ tensor.name }}_texels;
{% elif tensor.access == "sampler" %}
layout(binding = {{ tensor.unit }}) uniform {{ opaque }} {{ tensor.name }}_texels;
{% else %}
layout(std140, binding = {{ tensor.unit }}) uniform Weights { vec4 {{ tensor.name }}_texels[{{ tensor.block_texels }}]; };
{% endif %}
{{ tensor.type }} load_{{ tensor.name }}(int texel) {
{% if tensor.type == "long4" %}
    uvec4 front = {{ fetch(tensor, "texel * 2") }};
    uvec4 back = {{ fetch(tensor, "texel * 2 + 1") }};
    return long4(uvec4(front.xz, back.xz), ivec4(front.yw, back.yw));
{% else %}
    return {{ tensor.type }}({{ fetch(tensor, "texel") }});
{% endif %}
}
{% endmacro %}

{% macro writer(tensor) %}
layout(binding = 0, OUTPUT_FORMAT) writeonly restrict uniform {{ tensor.prefix }}image2D{{ "Array" if tensor.layered }} output_texels;
void store(int texel, {{ tensor.type }} value) {
{% if tensor.type == "long4" %}
    imageStore(output_texels, {{ position(tensor, "texel * 2") }}, uvec4(value.low.xy, value.high.xy).xzyw);
    imageStore(output_texels, {{ position(tensor, "texel * 2 + 1") }}, uvec4(value.low.zw, value.high.zw).xzyw);
{% elif tensor.format == "rgba16f" %}
    // A driver may truncate to half precision, which would bias every layer towards zero.
    imageStore(output_texels, {{ position(tensor, "texel") }}, as_float16(value));
{% else %}
    imageStore(output_texels, {{ position(tensor, "texel") }}, {{ tensor.prefix }}vec4(value));
{% endif %}
}
{% endmacro %}
