{# The statistics of one row, which `threads` threads share. #}
{% import "reduction.glsl" as reduction %}
{% macro declare_joins(statistics, group_size, axis) %}
{% for each in statistics if each.combine %}
{{ reduction.across_threads("join_" ~ each.name, each.total_type, each.combine, group_size, axis) }}
{% endfor %}
{% endmacro %}

{# The statements that leave each in a variable of its name, given `row` and `thread`. #}
{% macro compute(statistics, threads, slices, channels) %}
{% for each in statistics %}
{% set known = arguments(statistics[:loop.index0]) %}
{% set total, identity = each.name ~ "_total", "splat(" ~ each.name | upper ~ "_IDENTITY)" %}
{% if each.combine %}
    {{ each.total_type }} {{ total }} = {{ identity }};
    for (int slice = thread; slice < {{ slices }}; slice += {{ threads }}) {
        {{ each.name }}_term_begin(slice);
        {{ each.total_type }} term = {{ each.name }}_term(row, slice{{ known }});
        {{ total }} = {{ each.combine }}({{ total }}, pick(lanes_below({{ channels }} - slice * 4), term, {{ identity }}));
    }
    {{ total }} = {{ reduction.across_lanes(each.combine, total) }};
{% if threads > 1 %}
    {{ total }} = join_{{ each.name }}({{ total }});
{% endif %}
{% endif %}
    {{ each.name }}_finish_begin(0);
    {{ each.type }} {{ each.name }} = spread({{ each.name }}_finish(row, 0{{ known }}{{ ", " ~ total if each.combine }}), 0);
{% endfor %}
{% endmacro %}

{% macro arguments(statistics) %}{% for each in statistics %}, {{ each.name }}{% endfor %}{% endmacro %}
