{# What every kernel shares. A kernel defines compute(invocation), reads with load_<input>(texel)
   and hands each result to write(row, slice, value), which applies the fused epilogue. #}
{% import "accessors.glsl" as accessors %}
{% import "expression.glsl" as expressions %}
layout(local_size_x = {{ group_size }}) in;

layout(std140, binding = 0) uniform Parameters {
{% for type, name in parameters %}
    {{ type }} {{ name }};
{% endfor %}
} parameters;

// Each is read once, before any branch: inside one, llvmpipe fetches a uniform lane by lane.
{% for type, name in parameters %}
{{ type }} {{ name }};
{% endfor %}
void load_parameters() {
{% for type, name in parameters %}
    {{ name }} = parameters.{{ name }};
{% endfor %}
}

{% for input in inputs %}
{{ accessors.reader(input) }}
{% endfor %}
{{ accessors.writer(output) }}
{% for expression in fused %}
{{ expressions.define(expression) }}
{% endfor %}
// Call epilogue_begin(slice) first; it serves every row of that slice.
void write_row(int row, int slice, {{ T }} result) {
    {{ output.type }} value = epilogue(row, slice, result);
{% if has_spare_lanes %}
    // Spare lanes are always stored as zero, so that no reader meets a NaN in them.
    value = pick(lanes_below(epilogue_channels - slice * 4), value, {{ output.zero }});
{% endif %}
    store(row * epilogue_slices.value + slice, value);
}

void write(int row, int slice, {{ T }} result) {
    epilogue_begin(slice);
    write_row(row, slice, result);
}

{% block compute %}{% endblock %}

{% block main %}
void main() {
    load_parameters();
    int invocation = first_invocation + int(gl_GlobalInvocationID.x);
    if (invocation < invocations) compute(invocation);
}
{% endblock %}
