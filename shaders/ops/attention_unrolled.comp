{% extends "kernel.comp" %}
{% block compute %}
{% include "attention.glsl" %}

// One invocation takes {{ queries }} whole queries through the keys, a block at a time. Its first and last
// loops rotate slices through the variables, so that their expressions are compiled only once.
void compute(ivec3 at) {
    int first_query = at.x * {{ queries }}, head = at.z;
    ivec4 start = load_starts(head, 0);
    ivec4 rows = head * ROWS + min(first_query + ivec4(0, 1, 2, 3), ROWS - 1);
{% for q in range(queries) %}
    vec4 {% for s in range(key_slices) %}query{{ q }}_{{ s }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor %}

    vec4 {% for s in range(value_slices) %}sum{{ q }}_{{ s }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor %}

    for (int slice = 0; slice < KEY_SLICES; ++slice) {
{% for s in range(1, key_slices) %}
        query{{ q }}_{{ s - 1 }} = query{{ q }}_{{ s }};
{% endfor %}
        query_begin(slice);
        query{{ q }}_{{ key_slices - 1 }} = query(rows[{{ q }}], slice);
    }
{% endfor %}
    ivec2 span = {{ "span_of(scan_mask(rows, 0, 1))" if has_mask else "ivec2(0, BLOCKS)" }};

    vec4 peaks = vec4(LOWEST), totals = vec4(0);
    for (int next = span.x; next < span.y; ++next) {
        int block = wrapped(next);
        mat4 fetched;
{% if by_key and not transposed[0] %}
        vec4 scores0 = vec4(0);
        for (int key = block * 4; key < block * 4 + 4; ++key) {
            keys_place place = keys_row(start.x + min(key, KEY_COUNT - 1) * KEYS_STEP);
            vec4 products = vec4(0);
{% for s in range(key_slices) %}
            products += query0_{{ s }} * decode_keys(keys_at(place, start.y + {{ s }}));
{% endfor %}
            scores0 = vec4(scores0.yzw, dot(products, vec4(1)));
        }
{% else %}
{% for s in range(key_slices) %}
        fetched = keys_in(start.xy, block, {{ s }});
{% for q in range(queries) %}
        {{ "vec4 scores%d =" % q if s == 0 else "scores%d +=" % q }} query{{ q }}_{{ s }} * fetched;
{% endfor %}
{% endfor %}
{% endif %}
        vec4 new_peaks = peaks;
{% for q in range(queries) %}
        scores{{ q }} = scores_of(rows[{{ q }}], block, scores{{ q }});
        new_peaks[{{ q }}] = largest_of(scores{{ q }});
{% endfor %}
        new_peaks = maximum(peaks, new_peaks);
        vec4 decays = exponential((peaks - new_peaks) * BETA);
        peaks = new_peaks;
        totals *= decays;
{% if has_mask %}
        if (next + 1 == span.y && !outweigh_masked_keys(peaks)) span.y = span.x + BLOCKS;
{% endif %}
{% for q in range(queries) %}
        scores{{ q }} = weights_of(scores{{ q }}, peaks[{{ q }}]);
        totals[{{ q }}] += dot(scores{{ q }}, vec4(1));
{% endfor %}
{% if by_key and not transposed[1] %}
        for (int key = block * 4; key < block * 4 + 4; ++key) {
            values_place place = values_row(start.z + min(key, KEY_COUNT - 1) * VALUES_STEP);
{% for s in range(value_slices) %}
            sum0_{{ s }} = sum0_{{ s }} * decays.x + decode_values(values_at(place, start.w + {{ s }})) * scores0.x;
{% endfor %}
            scores0 = scores0.yzwx;
            decays.x = 1.0;
        }
{% else %}
{% for s in range(value_slices) %}
        fetched = values_in(start.zw, block, {{ s }});
{% for q in range(queries) %}
        sum{{ q }}_{{ s }} = sum{{ q }}_{{ s }} * decays[{{ q }}] + fetched * scores{{ q }};
{% endfor %}
{% endfor %}
{% endif %}
    }

{% for q in range(queries) %}
    for (int slice = 0; slice < (first_query + {{ q }} < ROWS ? SLICES : 0); ++slice) {
        write(stored_row(rows[{{ q }}]), slice, sum{{ q }}_0 / totals[{{ q }}] * VALUES_SCALE);
{% for s in range(1, value_slices) %}
        sum{{ q }}_{{ s - 1 }} = sum{{ q }}_{{ s }};
{% endfor %}
    }
{% endfor %}
}
{% endblock %}
