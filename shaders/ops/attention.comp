{% extends "kernel.comp" %}
{% import "reduction.glsl" as reduction %}
{% block compute %}
{% include "attention.glsl" %}

// These combine only the lanes that have a query. With all four, Intel falls back to SIMD8.
vec4 higher_peaks(vec4 a, vec4 b) { return of_queries(maximum(a, b)); }
vec4 add_totals(vec4 a, vec4 b) { return of_queries(a + b); }

{{ reduction.across_threads("join_peaks", "vec4", "higher_peaks", group_size, reduction_fan_in) }}
{{ reduction.across_threads("join_totals", "vec4", "add_totals", group_size, reduction_fan_in) }}
{{ reduction.across_threads("join_ends", "ivec2", "max", group_size, reduction_fan_in) }}
const int QUERIES = {{ queries }}, THREADS = {{ threads }}, VALUE_SLICES = {{ value_slices }};
// WIDTH threads share a block of values. It is a power of two.
const int WIDTH = {{ width }};
// How many trips of the loops over the keys and over the values start their fetches together.
const int KEY_UNROLL = {{ key_unroll }}, VALUE_UNROLL = {{ value_unroll }};
const bool HAS_MASK = {{ has_mask | lower }}, IS_SPLIT = {{ is_split | lower }};

shared vec4 staged_queries[QUERIES * {{ key_slices }}];
shared vec4 weights[QUERIES * THREADS];

// These are the same for all threads. In shared memory, they take no registers during the loops.
shared ivec4 rows, start;
shared ivec2 masked_blocks;
shared int first_row;

// These hold the running softmax. `sums` has this thread's slice of the values.
vec4 peaks, totals, sums[QUERIES];

// Each thread scores one block, and then adds its slice of some of these blocks' values.
void attend(int first_block, int count) {
    int thread = int(gl_LocalInvocationIndex), block = wrapped(first_block + min(thread, count - 1));
    vec4 scores[QUERIES];
{% for q in range(queries) %}
    scores[{{ q }}] = vec4(0);
{% endfor %}
    for (int first = 0; first < KEY_SLICES; first += KEY_UNROLL) {
        mat4 keys[KEY_UNROLL];
        for (int trip = 0; trip < KEY_UNROLL; ++trip) keys[trip] = mat4(0);
        if (KEY_UNROLL == 1 || thread < count) {
            for (int trip = 0; trip < KEY_UNROLL; ++trip) keys[trip] = keys_in(start.xy, block, first + trip);
        }
        for (int trip = 0; trip < KEY_UNROLL; ++trip) {
{% for q in range(queries) %}
            scores[{{ q }}] += staged_queries[(first + trip) * QUERIES + {{ q }}] * keys[trip];
{% endfor %}
        }
    }
    vec4 own_peaks = peaks;
{% for q in range(queries) %}
    scores[{{ q }}] = pick(bvec4(thread < count), scores_of(rows[{{ q }}], block, scores[{{ q }}]), -infinity());
    own_peaks[{{ q }}] = largest_of(scores[{{ q }}]);
{% endfor %}
    vec4 new_peaks = higher_peaks(peaks, join_peaks(own_peaks));
    vec4 decays = exponential((peaks - new_peaks) * BETA);
    peaks = new_peaks;
    totals *= decays;
{% for q in range(queries) %}
    scores[{{ q }}] = weights_of(scores[{{ q }}], peaks[{{ q }}]);
    weights[thread * QUERIES + {{ q }}] = scores[{{ q }}];
    totals[{{ q }}] += dot(scores[{{ q }}], vec4(1));
    sums[{{ q }}] *= decays[{{ q }}];
{% endfor %}
    totals = of_queries(totals);
    synchronize();
    for (int first = thread / WIDTH; first < count; first += VALUE_UNROLL * THREADS / WIDTH) {
        mat4 values[VALUE_UNROLL];
        for (int trip = 0; trip < VALUE_UNROLL; ++trip) {
            int other = first + trip * THREADS / WIDTH;
            values[trip] = mat4(0);
            if (trip == 0 || other < count) values[trip] = values_in(start.zw, wrapped(first_block + other), min(thread % WIDTH, VALUE_SLICES - 1));
        }
        for (int trip = 0; trip < VALUE_UNROLL; ++trip) {
            int other = first + trip * THREADS / WIDTH;
            if (trip == 0 || other < count) {
{% for q in range(queries) %}
                sums[{{ q }}] += values[trip] * weights[other * QUERIES + {{ q }}];
{% endfor %}
            }
        }
    }
}

// Returns the range of key blocks that this part handles. Only the first `busy_parts` parts get any.
ivec2 share_of(ivec2 blocks, int part, int busy_parts) {
    if (!IS_SPLIT) return blocks;
    return blocks.x + (blocks.y - blocks.x) * min(part + ivec2(0, 1), busy_parts) / busy_parts;
}

// Flash attention: a work group takes a few queries through the keys, or through one part of them.
void compute(ivec3 at) {
    int thread = at.x, first_query = at.y * QUERIES, head = at.z;
    int part = IS_SPLIT ? pop_coordinate(head, PARTS) : 0;
    ivec4 own_rows = head * ROWS + min(first_query + ivec4(0, 1, 2, 3), ROWS - 1);
    ivec4 own_start = load_starts(head, 0);
    for (int i = thread; i < staged_queries.length(); i += THREADS) {
        query_begin(i / QUERIES);
        staged_queries[i] = query(min(own_rows.x + i % QUERIES, own_rows.w), i / QUERIES);
    }
{% if has_mask %}
    ivec2 seen = span_of(join_ends(scan_mask(own_rows, thread, THREADS)));
{% else %}
    ivec2 seen = ivec2(0, BLOCKS);
{% endif %}
    int busy_parts = min((seen.y - seen.x + MIN_PART_BLOCKS - 1) / MIN_PART_BLOCKS, PARTS.value);
    ivec2 blocks = share_of(seen, part, busy_parts);
    if (thread == 0) {
        rows = own_rows;
        start = own_start;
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
