{% extends "kernel.comp" %}
{% macro run(fills, iteration) %}{% for each in fills %}fill_{{ each.function }}({{ iteration }}); {% endfor %}{% endmacro %}
{% block compute %}
const int THREADS = int(gl_WorkGroupSize.x);

{# Each expression gets its own copy of these functions, with its own names and types. #}
{% for each in initial + stepped + stages + carried %}
{% filter replace("expression", each.function) | replace("EXPRESSION", each.function | upper) | replace("tensor", each.tensor) | replace("Texel", each.type) %}
{% if each.matmul %}
{% filter replace("source", each.matmul.source) | replace("Sum", each.matmul.sum_type) %}
// Computes one texel of a matmul, and applies its epilogue.
Texel expression_at(int row, int slice) {
    Sum sum = Sum(0);
    for (int depth = 0; depth < EXPRESSION_DEPTH; depth += 4) {
        Sum x = load_source(row, depth >> 2) - Sum(EXPRESSION_ZERO_POINT);
        x = pick(lanes_below(EXPRESSION_DEPTH - depth), x, Sum(0));
        ivec4 rows = min(depth + ivec4(0, 1, 2, 3), EXPRESSION_DEPTH - 1);
        sum += Sum(load_expression_weights(rows.x, slice)) * x.x;
        sum += Sum(load_expression_weights(rows.y, slice)) * x.y;
        sum += Sum(load_expression_weights(rows.z, slice)) * x.z;
        sum += Sum(load_expression_weights(rows.w, slice)) * x.w;
    }
    return expression(row, slice, sum);
}
{% endfilter %}
{% else %}
Texel expression_at(int row, int slice) { return expression(row, slice); }
{% endif %}

// The threads share out the texels of one result, which stays in shared memory.
void fill_expression(int iteration) {
    for (int texel = int(gl_LocalInvocationIndex); texel < EXPRESSION_ROWS * EXPRESSION_SLICES; texel += THREADS) {
        int row = int(uint(texel) / uint(EXPRESSION_SLICES)), slice = texel - row * EXPRESSION_SLICES;
        expression_begin(slice);
        Texel value = expression_at(iteration * EXPRESSION_ROWS + row, slice);
        tensor_texels[texel] = pick(lanes_below(EXPRESSION_CHANNELS - slice * 4), value, Texel(0));
    }
}

{% endfilter %}
{% endfor %}
// One work group runs the whole loop. There is a barrier after each stage.
void compute(ivec3 at) {
    {{ run(initial, 0) }}
    for (int iteration = 0; iteration < ITERATIONS; ++iteration) {
        {{ run(stepped, "iteration") }}
        synchronize();
{% for stage in stages %}
        fill_{{ stage.function }}(0);
        synchronize();
{% endfor %}
        {{ run(carried, 0) }}
        int first = 0;
{% for array in results %}
        for (int texel = at.x; texel < {{ array }}.length(); texel += THREADS) write(iteration, first + texel, {{ array }}[texel]);
        first += {{ array }}.length();
{% endfor %}
    }
}
{% endblock %}
