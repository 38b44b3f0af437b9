{% extends "kernel.comp" %}
{% block compute %}
{% include "gemm.glsl" %}
{% if prologue %}
{% include "prologue.glsl" %}
{% else %}
void stage_source() {}
{% endif %}

#define Sum {{ Sum }}
#define Total {{ T }}
const int THREADS = {{ threads }}, TILE_SLICES = {{ tile_slices }}, UNROLL = {{ unroll }};
const bool SOURCE_IS_SHARED = {{ (prologue is not none) | lower }};

Sum sums[TILE_SLICES];

// Adds UNROLL of this thread's steps to its sums. Their fetches all start before the first is used,
// so they share one wait for memory. The branches keep a compiler from moving them apart again.
void sum_steps(source_place place, int tap_start, int first_step, int first_slice) {
    Inputs inputs[UNROLL];
    PackedWeights weights[UNROLL * TILE_SLICES];
    for (int trip = 0; trip < UNROLL; ++trip) {
        int step = first_step + trip * THREADS;
        if (trip == 0 || step < STEPS) {
            if (!SOURCE_IS_SHARED) inputs[trip] = inputs_at(place, step, true);
            for (int s = 0; s < TILE_SLICES; ++s) weights[trip * TILE_SLICES + s] = packed_weights_at(tap_start, step, weights_slice(first_slice + s));
        }
    }
    for (int trip = 0; trip < UNROLL; ++trip) {
        int step = first_step + trip * THREADS;
        if (trip == 0 || step < STEPS) {
            if (SOURCE_IS_SHARED) inputs[trip] = inputs_at(place, step, true);
            for (int s = 0; s < TILE_SLICES; ++s) sums[s] = accumulate(sums[s], unpack_weights(weights[trip * TILE_SLICES + s], step), inputs[trip]);
        }
    }
}

{% if threads > 1 %}
const int TOTALS_AT_ONCE = {{ totals_at_once }};

shared Total totals[THREADS * int(gl_WorkGroupSize.x)];

// After one barrier, the first thread of each slice adds up the sums of all its threads.
void write_sums(int row, int slice) {
    uint own = gl_LocalInvocationIndex;
    totals[own] = Total(sums[0]);
    synchronize();
    if (gl_LocalInvocationID.y == 0u) {
        epilogue_begin(slice);
        Total total = Total(0);
        // GRID.y equals THREADS, but is a uniform. Fully unrolled, this would take 200 registers on AMD.
        for (int first = 0; first < GRID.y; first += TOTALS_AT_ONCE) {
            for (int other = 0; other < TOTALS_AT_ONCE; ++other) total += totals[own + uint(first + other) * gl_WorkGroupSize.x];
        }
        write_row(row, slice, total);
    }
}
{% else %}
void write_sums(int row, int slice) {
    write(row, slice, Total(sums[0]));
    if (TILE_SLICES > 1 && slice + 1 < SLICES) write(row, slice + 1, Total(sums[TILE_SLICES - 1]));
}
{% endif %}

// THREADS threads compute one or two output slices of one row, and take its steps in turn.
void compute(ivec3 at) {
    stage_source();
    int first_slice = at.x * TILE_SLICES, thread = at.y, group = at.z;
    int row = pop_coordinate(group, BY_PIXELS) * PIXEL_STRIDE;
    row += group * GROUP_STRIDE;
{% if is_routed %}
    group = load_experts(row, 0).x;
    first_block = group * (STEPS >> BLOCK_SHIFT);
{% endif %}
    source_place place = source_row(row);
    for (int s = 0; s < TILE_SLICES; ++s) sums[s] = Sum(0);
    for (int step = thread; step < STEPS; step += THREADS * UNROLL) sum_steps(place, group * TAP_ROWS, step, first_slice);
    write_sums(row, first_slice);
}
{% endblock %}
