{# Defines a function that combines the totals of the threads along x, or of the whole work group.
   All threads must call it, and all get the result. Two calls need a barrier between them. #}
{% macro across_threads(name, T, combine, group_size, whole_group=false) %}
{% set all = group_size[0] * group_size[1] %}
{% set threads = all if whole_group else group_size[0] %}
{# Reading a few more totals costs less than a barrier. So up to 16 take one round, and more take two. #}
{% set last_round = threads if threads <= 16 else 8 %}
shared {{ T }} {{ name }}_totals[{{ all }}];

{{ T }} {{ name }}({{ T }} total) {
    int own = int(gl_LocalInvocationIndex), thread = own & {{ threads - 1 }}, first = own - thread;
    {{ name }}_totals[own] = total;
    synchronize();
{% if last_round < threads %}
    if (thread < {{ last_round }}) {
        for (int other = {{ last_round }}; other < {{ threads }}; other += {{ last_round }}) total = {{ combine }}(total, {{ name }}_totals[own + other]);
        {{ name }}_totals[own] = total;
    }
    synchronize();
{% endif %}
    total = {{ name }}_totals[first];
    for (int other = 1; other < {{ last_round }}; ++other) total = {{ combine }}(total, {{ name }}_totals[first + other]);
    return total;
}
{% endmacro %}

{# Combines the four lanes of `total`, and puts the result in each lane. #}
{% macro across_lanes(combine, total) -%}
{{ combine }}({{ combine }}(spread({{ total }}, 0), spread({{ total }}, 1)), {{ combine }}(spread({{ total }}, 2), spread({{ total }}, 3)))
{%- endmacro %}
