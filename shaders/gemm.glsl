{# One step of a GEMM multiplies some slices of a source row by their weights, and adds to a sum. #}
{% include "weights.glsl" %}

struct Inputs { {{ W }} slices[{{ weights.step_slices }}]; };

#define Stored {{ "ivec4" if has_zero_point else W }}

{{ W }} decode_input(Stored stored, bool inside) {
    return inside ? {{ W }}(stored{{ " - ZERO_POINT" if has_zero_point }}) : {{ W }}(0);
}

{{ W }} input_slice(source_place place, int slice, bool inside) {
{% if source_is_ragged %}
    inside = inside && slice <= LAST_SOURCE_SLICE;
    slice = min(slice, LAST_SOURCE_SLICE);
{% endif %}
    return decode_input(source_at(place, slice), inside);
}

Inputs inputs_at(source_place place, int step, bool inside) {
    Inputs loaded;
{% for slice in range(weights.step_slices) %}
    loaded.slices[{{ slice }}] = input_slice(place, step * {{ weights.step_slices }} + {{ slice }}, inside);
{% endfor %}
    return loaded;
}

{% macro term(depth) %}w.at_depth[{{ depth }}] * x.slices[{{ depth // 4 }}][{{ depth % 4 }}]{% endmacro %}
{{ Sum }} accumulate({{ Sum }} sum, Weights w, Inputs x) {
{% if Sum == W and not weights.has_block_scales %}
{% for depth in range(weights.step_depth) %}
    sum += {{ term(depth) }};
{% endfor %}
    return sum;
{% else %}
    {{ W }} few = {{ term(0) }};
{% for depth in range(1, weights.step_depth) %}
    few += {{ term(depth) }};
{% endfor %}
    return sum + {{ Sum }}(few{{ " * w.scale" if weights.has_block_scales }});
{% endif %}
}

// A tile may overhang the last slice. This returns a slice whose weights are safe to read.
int weights_slice(int slice) { return {{ "slice" if weights.may_overhang else "min(slice, LAST_WEIGHTS_SLICE)" }}; }
