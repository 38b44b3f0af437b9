{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% for each in statistics if each.combine %}
{{ reduction.across_threads("join_" ~ each.name, "vec4", "add", group_size, reduction_fan_in) }}
{% endfor %}
// Returns the group that each lane of a slice belongs to, counted within the bundle.
ivec4 groups_of(int slice) {
    ivec4 channel = slice * 4 + ivec4(0, 1, 2, 3), size = ivec4(GROUP_CHANNELS);
    return 3 - is_less(channel, size) - is_less(channel, 2 * size) - is_less(channel, 3 * size);
}

vec4 by_lane(vec4 by_group, ivec4 groups) {
    return interleave({% for lane in "xyzw" %}spread(by_group, groups.{{ lane }}){{ ", " if not loop.last }}{% endfor %});
}

// This selects lanes instead of multiplying by 0, so that a NaN stays in its own group.
vec4 by_group(vec4 lanes, ivec4 groups) {
    vec4 totals = vec4(0);
    for (int lane = 0; lane < 4; ++lane) {
        totals += pick(equal(ivec4(groups[lane]), ivec4(0, 1, 2, 3)), vec4(lanes[lane]), vec4(0));
    }
    return totals;
}

{% macro over_slices(known) %}
    for (int slice = first_slice; slice < last_slice; ++slice) {
        ivec4 groups = groups_of(slice - first_slice);
{% for each in known %}
        vec4 {{ each.name }}_lanes = by_lane({{ each.name }}, groups);
{% endfor %}
{% endmacro %}
{% macro given(known, suffix="_lanes") %}{% for each in known %}, {{ each.name }}{{ suffix }}{% endfor %}{% endmacro %}
// A group of {{ threads }} threads shares one image's pixels, for a bundle: the fewest slices that hold whole groups.
// A statistic has a lane for each of those groups. Any other lanes repeat them, and so cost nothing.
void compute(ivec3 at) {
    int first_slice = at.y * BUNDLE_SLICES, last_slice = min(first_slice + BUNDLE_SLICES, SLICES);
    int first_row = at.z * PIXELS + at.x, last_row = (at.z + 1) * PIXELS;
{% for each in statistics %}
{% set known = statistics[:loop.index0] %}

{% if each.combine %}
    vec4 {{ each.name }} = vec4(0);
{{ over_slices(known) }}        {{ each.name }}_term_begin(slice);
        vec4 sums = vec4(0);
        for (int row = first_row; row < last_row; row += {{ threads }}) sums += {{ each.name }}_term(row, slice{{ given(known) }});
        {{ each.name }} += by_group(sums, groups);
    }
    {{ each.name }} = join_{{ each.name }}({{ each.name }}).{{ "xyzw"[:bundle_groups] * (4 // bundle_groups) }};
{% else %}
    vec4 {{ each.name }} = {{ each.name }}_finish(0, 0{{ given(known, "") }});
{% endif %}
{% endfor %}

{{ over_slices(statistics) }}        normalized_begin(slice);
        epilogue_begin(slice);
        for (int row = first_row; row < last_row; row += {{ threads }}) {
            write_row(row, slice, normalized(row, slice{{ given(statistics) }}));
        }
    }
}
{% endblock %}
