{% extends "kernel.comp" %}
{% block compute %}
{% set own_pixels = staging.own_pixels if staging else tile.pixels %}
{% include "gemm.glsl" %}
{% include "tile/sums.glsl" %}
{% include "tile/window.glsl" if spatial_rank else "tile/pointwise.glsl" %}
{% if shared_texels %}
{% include "tile/shared_texels.glsl" %}
{% endif %}
{% include "tile/staged_steps.glsl" if staging else "tile/direct_steps.glsl" %}
{% include "tile/write_split.glsl" if split_k > 1 else "tile/write_rolled.glsl" if rolls_epilogue else "tile/write_unrolled.glsl" %}

// This is true if z also counts groups or parts, and not only the threads that share a tile.
const bool IS_DEEP = {{ is_deep | lower }};

// This is an implicit GEMM, or with no window a batched matmul. One thread sums a tile of pixels by
// output slices in registers. Its neighbours along x take the next pixels and the same weights, and
// those along y the same pixels and the next weights.
// With split-K, SPLIT_K threads of a work group share a tile, and take its steps in rotation.
// A sum that is still too long is cut into parts, which a later dispatch adds up.
void compute(ivec3 at) {
    int first_pixel = at.x * TILE_PIXELS, first_slice = at.y * TILE_SLICES;
    int part = 0, group = 0, first_step = 0, first_tap = 0, end_step = STEPS, end_tap = TAPS;
    if (IS_DEEP) {
        part = at.z / SPLIT_K;
        group = pop_coordinate(part, BY_GROUPS);
        int tap_part = part;
        first_step = pop_coordinate(tap_part, STEP_PARTS) * STEPS_PER_PART;
        first_tap = tap_part * TAPS_PER_PART;
        end_step = min(first_step + STEPS_PER_PART, STEPS);
        end_tap = min(first_tap + TAPS_PER_PART, TAPS);
    }

    clear_sums();
    start_pixels(first_pixel + first_own_pixel(), first_tap);
{% if merges_taps %}
    sum_steps(group, group * TAPS * TAP_ROWS, first_slice, 0, TAPS * STEPS);
{% else %}
    // A `for` loop would duplicate the accumulators on AMD, and no trip count here is 0.
    int tap = HAS_WINDOW ? first_tap : 0;
    do {
        locate_next_tap(group);
        sum_steps(group, (group * TAPS + tap) * TAP_ROWS, first_slice, first_step, end_step);
    } while (HAS_WINDOW && ++tap < end_tap);
{% endif %}
{% if staging and staging.is_packed %}
    remove_zero_points(group, first_slice, part == 0 && gl_LocalInvocationID.z == 0u);
{% endif %}
    write_tile(part * GROUPS * PIXELS + group * GROUP_STRIDE, first_pixel, first_slice);
}
{% endblock %}
