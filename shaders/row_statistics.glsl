{# Macros that compute the statistics of one row, such as its mean, with several threads. #}
{% import "reduction.glsl" as reduction %}
{% macro declare_joins(statistics, group_size, fan_in, whole_group=false) %}
{% for each in statistics if each.combine %}
{{ reduction.across_threads("join_" ~ each.name, each.total_type, each.combine, group_size, fan_in, whole_group) }}
{% endfor %}
{% endmacro %}

{# A loop over this thread's slices, whose body sees the expression `name` as `value`. The fetches
   of `unroll` slices start together. #}
{% macro over_slices(name, Type, known, threads, slices, unroll) %}
    for (int first = thread; first < {{ slices }}; first += {{ threads * unroll }}) {
        {{ name }}_Operands operands[{{ unroll }}];
        for (int trip = 0; trip < {{ unroll }}; ++trip) {
            int slice = first + trip * {{ threads }};
            if (trip == 0 || slice < {{ slices }}) {
                {{ name }}_begin(slice);
                operands[trip] = {{ name }}_fetch(row, slice);
            }
        }
        for (int trip = 0; trip < {{ unroll }}; ++trip) {
            int slice = first + trip * {{ threads }};
            if (trip == 0 || slice < {{ slices }}) {
                {{ Type }} value = {{ name }}(operands[trip]{{ arguments(known) }});
{{ caller() | indent(8, first=true) }}            }
        }
    }
{% endmacro %}

{# Statements that leave each statistic in a variable of its name. They read `row` and `thread`. #}
{% macro compute(statistics, threads, slices, channels, unroll) %}
{% for each in statistics %}
{% set known = statistics[:loop.index0] %}
{% set total, identity = each.name ~ "_total", "splat(" ~ each.name | upper ~ "_IDENTITY)" %}
{% if each.combine %}
    {{ each.total_type }} {{ total }} = {{ identity }};
{% call over_slices(each.name ~ "_term", each.total_type, known, threads, slices, unroll) %}
        {{ total }} = {{ each.combine }}({{ total }}, pick(lanes_below({{ channels }} - slice * 4), value, {{ identity }}));
{% endcall %}
    {{ total }} = {{ reduction.across_lanes(each.combine, total) }};
{% if threads > 1 %}
    {{ total }} = join_{{ each.name }}({{ total }});
{% endif %}
{% endif %}
    {{ each.name }}_finish_begin(0);
    {{ each.type }} {{ each.name }} = spread({{ each.name }}_finish(row, 0{{ arguments(known) }}{{ ", " ~ total if each.combine }}), 0);
{% endfor %}
{% endmacro %}

{% macro arguments(statistics) %}{% for each in statistics %}, {{ each.name }}{% endfor %}{% endmacro %}
