{# Defines stage_source(), in which a work group computes a GEMV's source into shared memory. #}
{% import "row_statistics.glsl" as row_statistics %}
{% set all_threads = group_size[0] * group_size[1] %}
void stage_texel(int texel, {{ Source }} value) {
    source_texels[texel] = pick(lanes_below(SOURCE_CHANNELS - texel * 4), value, {{ Source }}(0));
}

{% if prologue == "join" %}
{% include "attention_join.glsl" %}

void stage_source() {
    for (int texel = int(gl_LocalInvocationIndex); texel < SOURCE_SLICES; texel += {{ all_threads }}) {
        int row = texel, slice = pop_coordinate(row, BY_PART_SLICES);
        finish_begin(slice);
        stage_texel(texel, finish(row, slice, joined(row, slice)));
    }
    synchronize();
}
{% else %}
{{ row_statistics.declare_joins(statistics, group_size, reduction_fan_in, whole_group=true) }}
void stage_source() {
    int thread = int(gl_LocalInvocationIndex), row = 0;
{{ row_statistics.compute(statistics, all_threads, "SOURCE_SLICES", "SOURCE_CHANNELS", row_unroll) }}
{% call row_statistics.over_slices("normalized", Normalized, statistics, all_threads, "SOURCE_SLICES", row_unroll) %}
        finish_begin(slice);
        stage_texel(slice, finish(row, slice, value));
{% endcall %}
    synchronize();
}
{% endif %}
