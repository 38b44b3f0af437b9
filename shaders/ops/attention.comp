{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% include "attention.glsl" %}

{{ reduction.across_threads("join_peaks", "vec4", "maximum", group_size) }}
{{ reduction.across_threads("join_totals", "vec4", "add", group_size) }}
const int QUERIES = {{ queries }}, THREADS = {{ threads }}, VALUE_SLICES = {{ value_slices }};
// The threads that share a block of values: a power of two.
const int WIDTH = {{ width }};
const bool HAS_MASK = {{ has_mask | lower }}, IS_SPLIT = {{ is_split | lower }};

shared vec4 staged_queries[QUERIES * {{ key_slices }}];
shared vec4 weights[QUERIES * THREADS];

// What all threads have alike. Held here, it takes no registers during the loops.
shared ivec4 rows, start;
shared ivec2 masked_blocks;
shared int first_row;

// The running softmax. `sums` has this thread's slice of the values.
vec4 peaks, totals, sums[QUERIES];

// Each thread scores one block, and then adds its slice of some of these blocks' values.
void attend(int first_block, int count) {
    int thread = int(gl_LocalInvocationIndex), block = wrapped(first_block + min(thread, count - 1));
    vec4 scores[QUERIES];
{% for q in range(queries) %}
    scores[{{ q }}] = vec4(0);
{% endfor %}
    for (int depth = 0; depth < KEY_SLICES; ++depth) {
        mat4 keys = keys_in(start.xy, block, depth);
{% for q in range(queries) %}
        scores[{{ q }}] += staged_queries[depth * QUERIES + {{ q }}] * keys;
{% endfor %}
    }
    vec4 own_peaks = peaks;
{% for q in range(queries) %}
    scores[{{ q }}] = scores_of(rows[{{ q }}], block, scores[{{ q }}]);
    own_peaks[{{ q }}] = largest_of(scores[{{ q }}]);
{% endfor %}
    vec4 new_peaks = of_queries(maximum(peaks, join_peaks(own_peaks)));
    vec4 decays = exponential((peaks - new_peaks) * BETA);
    peaks = new_peaks;
    totals *= decays;
{% for q in range(queries) %}
    scores[{{ q }}] = thread < count ? weights_of(scores[{{ q }}], peaks[{{ q }}]) : vec4(0);
    weights[thread * QUERIES + {{ q }}] = scores[{{ q }}];
    totals[{{ q }}] += dot(scores[{{ q }}], vec4(1));
    sums[{{ q }}] *= decays[{{ q }}];
{% endfor %}
    totals = of_queries(totals);
    synchronize();
    for (int other = thread / WIDTH; other < count; other += THREADS / WIDTH) {
        mat4 values = values_in(start.zw, wrapped(first_block + other), min(thread % WIDTH, VALUE_SLICES - 1));
{% for q in range(queries) %}
        sums[{{ q }}] += values * weights[other * QUERIES + {{ q }}];
{% endfor %}
    }
}

// One part's share of some blocks, where only so many parts have work.
ivec2 share_of(ivec2 blocks, int part, int busy_parts) {
    if (!IS_SPLIT) return blocks;
    return blocks.x + (blocks.y - blocks.x) * min(part + ivec2(0, 1), busy_parts) / busy_parts;
}

// Flash attention: a work group takes a few queries through the keys, or through one part of them.
void compute(ivec3 at) {
    int thread = at.x, first_query = at.y * QUERIES, head = at.z, part = IS_SPLIT ? peel(head, PARTS) : 0;
    ivec4 own_rows = head * ROWS + min(first_query + ivec4(0, 1, 2, 3), ROWS - 1);
    for (int i = thread; i < staged_queries.length(); i += THREADS) {
        query_begin(i / QUERIES);
        staged_queries[i] = query(min(own_rows.x + i % QUERIES, own_rows.w), i / QUERIES);
    }
{% if has_mask %}
    ivec2 seen = span_of(ivec2(join_peaks(vec4(scan_mask(own_rows, thread, THREADS), 0, 0))));
{% else %}
    ivec2 seen = ivec2(0, BLOCKS);
{% endif %}
    int busy_parts = min((seen.y - seen.x + MIN_PART_BLOCKS - 1) / MIN_PART_BLOCKS, PARTS.value);
    ivec2 blocks = share_of(seen, part, busy_parts);
    if (thread == 0) {
        rows = own_rows;
        start = load_starts(head, 0);
        masked_blocks = share_of(ivec2(seen.y, seen.x + BLOCKS), part, busy_parts);
        first_row = part * ALL_ROWS;
    }
    synchronize();

    peaks = vec4(LOWEST);
    totals = vec4(0);
{% for q in range(queries) %}
    sums[{{ q }}] = vec4(0);
{% endfor %}
    while (blocks.x < blocks.y) {
        attend(blocks.x, min(blocks.y - blocks.x, THREADS));
        blocks.x += THREADS;
        bool has_ended = blocks.x >= blocks.y && blocks.y <= masked_blocks.x;
        if (HAS_MASK && has_ended && !outweigh_masked_keys(peaks)) blocks = masked_blocks;
    }

    totals = join_totals(totals);
{% for q in range(queries) %}
    weights[thread * QUERIES + {{ q }}] = sums[{{ q }}];
{% endfor %}
    synchronize();
    if (thread >= VALUE_SLICES) return;
    for (int q = 0; q < min(rows.w - rows.x + 1, QUERIES); ++q) {
        vec4 sum = vec4(0), total = spread(totals, q);
        for (int other = thread; other < THREADS; other += WIDTH) sum += weights[other * QUERIES + q];
        int row = first_row + stored_row(rows.x + q);
        write(row, thread, (IS_SPLIT ? sum : sum / total) * VALUES_SCALE);
        if (IS_SPLIT && thread == 0) write(row, VALUE_SLICES, vec4(spread(peaks, q).x, total.x, 0, 0));
    }
}
{% endblock %}
