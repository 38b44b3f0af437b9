{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% include "attention.glsl" %}

{{ reduction.across_threads("join_peaks", "vec4", "maximum", group_size) }}
{{ reduction.across_threads("join_totals", "vec4", "add", group_size) }}
shared vec4 staged_queries[{{ queries * key_slices }}];
shared vec4 weights[{{ queries * threads }}];

void meet() {
    memoryBarrierShared();
    barrier();
}

// A group of {{ threads }} threads takes {{ queries }} queries through the keys. In each turn, each thread scores one block,
// and then adds one slice of some of the group's blocks of values to its sums.
void compute(ivec3 at) {
    int thread = at.x, first_query = at.y * {{ queries }}, head = at.z;
    ivec4 start = load_starts(head, 0);
    ivec4 rows = head * ROWS + min(first_query + ivec4(0, 1, 2, 3), ROWS - 1);
    for (int i = thread; i < {{ queries * key_slices }}; i += {{ threads }}) {
        query_begin(i / {{ queries }});
        staged_queries[i] = query(min(rows.x + i % {{ queries }}, rows.w), i / {{ queries }});
    }
    int first_block = 0, end_block = BLOCKS;
{% if has_mask %}
    ivec2 span;
    bool skips = may_skip(join_peaks(scan_mask(rows, thread, {{ threads }}, span)));
    meet();
    span = ivec2(join_peaks(vec4(span, 0, 0)));
    first_block = skips ? -span.y : 0;
    end_block = skips ? span.x + 1 : BLOCKS;
{% endif %}
    meet();

    int slice = min(thread % {{ width }}, {{ value_slices - 1 }}), part = thread / {{ width }};
    vec4 peaks = vec4(LOWEST), totals = vec4(0);
{% for q in range(queries) %}
    vec4 sum{{ q }} = vec4(0);
{% endfor %}
    for (int turn = first_block; turn < end_block; turn += {{ threads }}) {
        int block = min(turn + thread, end_block - 1);
{% for q in range(queries) %}
        vec4 scores{{ q }} = vec4(0);
{% endfor %}
        for (int depth = 0; depth < KEY_SLICES; ++depth) {
            mat4 keys = keys_in(start.xy, block, depth);
{% for q in range(queries) %}
            scores{{ q }} += staged_queries[depth * {{ queries }} + {{ q }}] * keys;
{% endfor %}
        }
        vec4 own_peaks = peaks;
{% for q in range(queries) %}
        scores{{ q }} = scores_of(rows[{{ q }}], block, scores{{ q }});
        own_peaks[{{ q }}] = largest_of(scores{{ q }});
{% endfor %}
        vec4 new_peaks = of_queries(maximum(peaks, join_peaks(own_peaks)));
        vec4 decays = exponential((peaks - new_peaks) * BETA);
        peaks = new_peaks;
        totals *= decays;
{% for q in range(queries) %}
        scores{{ q }} = turn + thread < end_block ? weights_of(scores{{ q }}, peaks[{{ q }}]) : vec4(0);
        weights[thread * {{ queries }} + {{ q }}] = scores{{ q }};
        totals[{{ q }}] += dot(scores{{ q }}, vec4(1));
        sum{{ q }} *= decays[{{ q }}];
{% endfor %}
        totals = of_queries(totals);
        meet();
        for (int other = part; other < min(end_block - turn, {{ threads }}); other += {{ threads // width }}) {
            mat4 values = values_in(start.zw, turn + other, slice);
{% for q in range(queries) %}
            sum{{ q }} += values * weights[other * {{ queries }} + {{ q }}];
{% endfor %}
        }
    }

    totals = join_totals(totals);
{% for q in range(queries) %}
    weights[thread * {{ queries }} + {{ q }}] = sum{{ q }};
{% endfor %}
    meet();
    if (thread >= {{ value_slices }}) return;
    for (int q = 0; q < min(ROWS - first_query, {{ queries }}); ++q) {
        vec4 sum = vec4(0);
        for (int other = thread; other < {{ threads }}; other += {{ width }}) sum += weights[other * {{ queries }} + q];
        write_result(rows.x + q, thread, sum / spread(totals, q));
    }
}
{% endblock %}
