{# What the attention kernels share. A block is four keys. A vec4 named in the plural holds one
   number for each query of a tile. #}

// Exactly finfo.min, the usual mask: a row of it must not lie below the running maximum's start.
#define LOWEST uintBitsToFloat(0xFF7FFFFFu)

{% for name, is_transposed in (("keys", transposed[0]), ("values", transposed[1])) %}
// One slice of a block's {{ name }}, with a column for each key. Past the last key, it repeats that.
mat4 {{ name }}_in(ivec2 start, int block, int slice) {
{% if is_transposed %}
    ivec4 row = start.x + (slice * 4 + ivec4(0, 1, 2, 3)) * {{ name | upper }}_STEP;
    return transpose(mat4({% for lane in "xyzw" %}load_{{ name }}(row.{{ lane }}, start.y + block){{ ", " if not loop.last }}{% endfor %}));
{% else %}
    ivec4 row = start.x + min(block * 4 + ivec4(0, 1, 2, 3), KEY_COUNT - 1) * {{ name | upper }}_STEP;
    return mat4({% for lane in "xyzw" %}load_{{ name }}(row.{{ lane }}, start.y + slice){{ ", " if not loop.last }}{% endfor %});
{% endif %}
}

{% endfor %}
// Lanes without a query repeat the first, and so take no registers.
vec4 of_queries(vec4 a) { return a.{{ ("xyzw"[:queries] + "xxx")[:4] }}; }

float largest_of(vec4 a) { return maximum(maximum(a, a.yxwz), maximum(a.zwxy, a.wzyx)).x; }

// A block's scores for one query, from its products.
vec4 scores_of(int row, int block, vec4 products) {
    score_begin(block);
    return pick(lanes_below(KEY_COUNT - block * 4), score(row, block, products), -infinity());
}

vec4 weights_of(vec4 scores, float peak) { return exponential((scores - peak) * BETA); }

{% if has_mask %}
// Looks at every `stride`th block. Gives each query's largest mask, and in `span` the last and
// minus the first block that is not closed for them all.
vec4 scan_mask(ivec4 rows, int first, int stride, out ivec2 span) {
    vec4 highest = vec4(LOWEST);
    span = ivec2(-1, -BLOCKS);
    for (int block = first; block < BLOCKS; block += stride) {
        bvec4 exists = lanes_below(KEY_COUNT - block * 4);
        bool is_closed = true;
        mask_begin(block);
{% for q in range(queries) %}
        vec4 mask{{ q }} = pick(exists, mask(rows[{{ q }}], block), vec4(LOWEST));
        is_closed = is_closed && all(lessThan(mask{{ q }} * BETA, vec4(-1e8))) && !any(nan_lanes(mask{{ q }}));
        highest[{{ q }}] = largest_of(vec4(highest[{{ q }}], largest_of(mask{{ q }}), LOWEST, LOWEST));
{% endfor %}
        span = is_closed ? span : max(span, ivec2(block, -block));
    }
    return highest;
}

// A query whose keys are all closed still weighs them against each other.
bool may_skip(vec4 highest) { return all(greaterThan(of_queries(highest) * BETA, vec4(-1e7))); }

{% endif %}
void write_result(int row, int slice, vec4 result) {
    int inner = peel(row, INTERLEAVED_INNER), outer = peel(row, INTERLEAVED_OUTER);
    write((row * INTERLEAVED_INNER.value + inner) * INTERLEAVED_OUTER.value + outer, slice, result);
}
