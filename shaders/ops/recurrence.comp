{% extends "kernel.comp" %}
{% block compute %}
const int THREADS = int(gl_WorkGroupSize.x);

{% for fill in stages if fill.matmul %}
{% set Sum, depth = fill.matmul.sum_type, fill.matmul.depth %}
{{ Sum }} {{ fill.function }}_sum(int row, int slice) {
    {{ Sum }} sum = {{ Sum }}(0);
    for (int depth = 0; depth < {{ depth }}; depth += 4) {
        {{ Sum }} x = load_{{ fill.matmul.source }}(row, depth >> 2) - {{ Sum }}({{ fill.matmul.zero_point }});
        x = pick(lanes_below({{ depth }} - depth), x, {{ Sum }}(0));
{% for lane in range(4) %}
        sum += {{ Sum }}(load_{{ fill.function }}_weights(min(depth + {{ lane }}, {{ depth - 1 }}), slice)) * x[{{ lane }}];
{% endfor %}
    }
    return sum;
}

{% endfor %}
{% for fill in initial + stepped + stages + carried %}
{% set slices = (fill.channels + 3) // 4 %}
void fill_{{ fill.function }}(int iteration) {
    for (int texel = int(gl_LocalInvocationIndex); texel < {{ fill.rows * slices }}; texel += THREADS) {
        int row = int(uint(texel) / {{ slices }}u), slice = texel - row * {{ slices }};
        {{ fill.function }}_begin(slice);
        {{ fill.type }} value = {{ fill.function }}(iteration * {{ fill.rows }} + row, slice{{ ", %s_sum(row, slice)" % fill.function if fill.matmul }});
        {{ fill.tensor }}_texels[texel] = pick(lanes_below({{ fill.channels }} - slice * 4), value, {{ fill.type }}(0));
    }
}

{% endfor %}
// One work group runs the whole loop. There is a barrier after each stage.
void compute(ivec3 at) {
{% for fill in initial %}
    fill_{{ fill.function }}(0);
{% endfor %}
    for (int iteration = 0; iteration < ITERATIONS; ++iteration) {
{% for fill in stepped %}
        fill_{{ fill.function }}(iteration);
{% endfor %}
        synchronize();
{% for fill in stages %}
        fill_{{ fill.function }}(0);
        synchronize();
{% endfor %}
{% for fill in carried %}
        fill_{{ fill.function }}(0);
{% endfor %}
        int first = 0;
{% for tensor, texels in results %}
        for (int texel = at.x; texel < {{ texels }}; texel += THREADS) write(iteration, first + texel, {{ tensor }}_texels[texel]);
        first += {{ texels }};
{% endfor %}
    }
}
{% endblock %}
