{# Defines a function that combines the totals of the threads along x, or of the whole work group.
   All threads must call it, and all get the result. Two calls need a barrier between them. #}
{% macro across_threads(name, T, combine, group_size, fan_in, whole_group=false) %}
{% set all = group_size[0] * group_size[1] %}
{% set threads = all if whole_group else group_size[0] %}
shared {{ T }} {{ name }}_totals[{{ all }}];

{{ T }} {{ name }}({{ T }} total) {
    int own = int(gl_LocalInvocationIndex), thread = own & {{ threads - 1 }}, first = own - thread;
    {{ name }}_totals[own] = total;
    synchronize();
{# Reading a few more totals costs less than a barrier, so each round combines up to `fan_in` of them. #}
{% set totals = namespace(count=threads) %}
{% for _ in range(threads) if totals.count > fan_in %}
{% set fewer = [totals.count // fan_in, fan_in // 2] | max %}
    if (thread < {{ fewer }}) {
        for (int other = {{ fewer }}; other < {{ totals.count }}; other += {{ fewer }}) total = {{ combine }}(total, {{ name }}_totals[own + other]);
        {{ name }}_totals[own] = total;
    }
    synchronize();
{% set totals.count = fewer %}
{% endfor %}
    total = {{ name }}_totals[first];
    for (int other = 1; other < {{ totals.count }}; ++other) total = {{ combine }}(total, {{ name }}_totals[first + other]);
    return total;
}
{% endmacro %}

{# Combines the four lanes of `total`, and puts the result in each lane. #}
{% macro across_lanes(combine, total) -%}
{{ combine }}({{ combine }}(spread({{ total }}, 0), spread({{ total }}, 1)), {{ combine }}(spread({{ total }}, 2), spread({{ total }}, 3)))
{%- endmacro %}
