{# The attention kernels share these functions. A block is four keys. A vec4 named in the plural holds one
   number for each query of a tile. #}
// The running maximum starts at exactly finfo.min, so that a row with only that mask is not below it.
#define LOWEST uintBitsToFloat(0xFF7FFFFFu)

{% for name, is_transposed, has_zero_point, Stored in layouts %}
vec4 decode_{{ name }}({{ Stored }} stored) { return vec4(stored){{ " - " ~ name | upper ~ "_ZERO_POINT" if has_zero_point }}; }

// Returns one slice of a block's {{ name }}, with a column for each key. Missing keys repeat the last one.
mat4 {{ name }}_in(ivec2 start, int block, int slice) {
{% if is_transposed %}
    ivec4 row = start.x + (slice * 4 + ivec4(0, 1, 2, 3)) * {{ name | upper }}_STEP;
    return transpose(mat4({% for lane in "xyzw" %}decode_{{ name }}(load_{{ name }}(row.{{ lane }}, start.y + block)){{ ", " if not loop.last }}{% endfor %}));
{% else %}
    ivec4 row = start.x + min(block * 4 + ivec4(0, 1, 2, 3), KEY_COUNT - 1) * {{ name | upper }}_STEP;
    return mat4({% for lane in "xyzw" %}decode_{{ name }}(load_{{ name }}(row.{{ lane }}, start.y + slice)){{ ", " if not loop.last }}{% endfor %});
{% endif %}
}

{% endfor %}
// Lanes without a query repeat the first query, and so take no registers.
vec4 of_queries(vec4 a) { return a.{{ ("xyzw"[:queries] + "xxx")[:4] }}; }

float largest_of(vec4 a) { return maximum(maximum(a, a.yxwz), maximum(a.zwxy, a.wzyx)).x; }

// Turns one query's products with a block of keys into scores.
vec4 scores_of(int row, int block, vec4 products) {
    score_begin(block);
    return pick(lanes_below(KEY_COUNT - block * 4), score(row, block, products), -infinity());
}

vec4 weights_of(vec4 scores, float peak) { return exponential((scores - peak) * BETA); }

// A key that scores below MASKED has a weight of exactly 0 if another scores above FAR_ABOVE_MASKED.
const float MASKED = -5000.0, FAR_ABOVE_MASKED = -4890.0;

// A query that has found no such score must read the masked keys too.
bool outweigh_masked_keys(vec4 peaks) { return all(greaterThan(of_queries(peaks) * BETA, vec4(FAR_ABOVE_MASKED))); }

// The masked blocks come after the visible ones, and wrap around to the start.
int wrapped(int block) { return block < BLOCKS ? block : block - BLOCKS; }

{% if has_mask %}
// `bounds` holds the highest scores that a block's keys could get from one query.
bool is_masked(vec4 bounds, int block) {
    bounds = pick(lanes_below(KEY_COUNT - block * 4), bounds, vec4(LOWEST));
    return all(lessThan(bounds * BETA, vec4(MASKED))) && !any(nan_lanes(bounds));
}

// Looks at every `stride`th block. Returns the first one that some query can see, negated, and the last.
ivec2 scan_mask(ivec4 rows, int first, int stride) {
    ivec2 ends = ivec2(-BLOCKS, -1);
    for (; first < BLOCKS; first += {{ mask_unroll }} * stride) {
        for (int trip = 0; trip < {{ mask_unroll }}; ++trip) {
            int block = trip == 0 ? first : min(first + trip * stride, BLOCKS - 1), masked_rows = 0;
            mask_begin(block);
{% for q in range(queries) %}
            masked_rows += int(is_masked(mask(rows[{{ q }}], block), block));
{% endfor %}
            ends = masked_rows == {{ queries }} ? ends : max(ends, ivec2(-block, block));
        }
    }
    return ends;
}

// Returns the range of blocks to read first. If all are masked, that is all of them.
ivec2 span_of(ivec2 ends) { return ends.y < 0 ? ivec2(0, BLOCKS) : ivec2(-ends.x, ends.y + 1); }

{% endif %}
int stored_row(int row) {
    int inner = pop_coordinate(row, INTERLEAVED_INNER);
    int outer = pop_coordinate(row, INTERLEAVED_OUTER);
    return (row * INTERLEAVED_INNER.value + inner) * INTERLEAVED_OUTER.value + outer;
}
