{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% for each in statistics if each.combine and threads > 1 %}
{{ reduction.across_threads("join_" ~ each.name, each.total_type, each.combine, group_size) }}
{% endfor %}
// A group of {{ threads }} threads goes along one row for each statistic, and once more to write it.
void compute(ivec3 at) {
    int thread = {{ "at.x" if threads > 1 else 0 }}, row = {{ "at.y" if threads > 1 else "at.x" }};
{% for each in statistics %}
{% set known = "" if loop.first else ", " ~ statistics[:loop.index0] | join(", ", "name") %}
{% set total, identity = each.name ~ "_total", "splat(" ~ each.name | upper ~ "_IDENTITY)" %}

{% if each.combine %}
    {{ each.total_type }} {{ total }} = {{ identity }};
    for (int slice = thread; slice < SLICES; slice += {{ threads }}) {
        {{ each.name }}_term_begin(slice);
        {{ each.total_type }} term = {{ each.name }}_term(row, slice{{ known }});
        {{ total }} = {{ each.combine }}({{ total }}, pick(lanes_below(CHANNELS - slice * 4), term, {{ identity }}));
    }
    {{ total }} = {{ reduction.across_lanes(each.combine, total) }};
{% if threads > 1 %}
    {{ total }} = join_{{ each.name }}({{ total }});
{% endif %}
{% endif %}
    {{ each.name }}_finish_begin(0);
    {{ each.type }} {{ each.name }} = spread({{ each.name }}_finish(row, 0{{ known }}{{ ", " ~ total if each.combine }}), 0);
{% endfor %}

    for (int slice = thread; slice < SLICES; slice += {{ threads }}) {
        normalized_begin(slice);
        write(row, slice, normalized(row, slice{% for each in statistics %}, {{ each.name }}{% endfor %}));
    }
}
{% endblock %}
