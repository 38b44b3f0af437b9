{# Defines a function that joins, in a tree, the totals of the threads that lie along one axis of
   the work group, or with no axis of them all. All threads must call it, and all get the result. #}
{% macro across_threads(name, T, combine, group_size, axis=0) %}
{% set all, spacing = group_size[0] * group_size[1], group_size[0] if axis else 1 %}
shared {{ T }} {{ name }}_totals[{{ all }}];

{{ T }} {{ name }}({{ T }} total) {
    int own = int(gl_LocalInvocationIndex), thread = {{ "own" if axis is none else "int(gl_LocalInvocationID[%d])" % axis }};
    {{ name }}_totals[own] = total;
    for (int span = {{ (all if axis is none else group_size[axis]) // 2 }}; span > 0; span >>= 1) {
        synchronize();
        if (thread < span) {{ name }}_totals[own] = {{ combine }}({{ name }}_totals[own], {{ name }}_totals[own + span * {{ spacing }}]);
    }
    synchronize();
    return {{ name }}_totals[own - thread * {{ spacing }}];
}
{% endmacro %}

{# Combines the four lanes of `total`, into each of them. #}
{% macro across_lanes(combine, total) -%}
{{ combine }}({{ combine }}(spread({{ total }}, 0), spread({{ total }}, 1)), {{ combine }}(spread({{ total }}, 2), spread({{ total }}, 3)))
{%- endmacro %}
