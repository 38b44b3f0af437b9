{% extends "kernel.comp" %}
{% block compute %}
{% include "product.glsl" %}
{% if spatial_rank %}

{% include "window.glsl" %}
{% endif %}
{% if staged_steps %}
{% set staged_words = staged_steps * weights.step_words %}

shared Word staged[{{ staged_words * tile.slices }}];

// The work group fetches the weights of its next {{ staged_steps }} steps together.
void stage(int tap_start, int first_step, int first_slice) {
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < uint(staged.length()); i += gl_WorkGroupSize.x) {
        int word = first_step * {{ weights.step_words }} + int(i / {{ tile.slices }}u);
        int slice = weights_slice(first_slice + int(i % {{ tile.slices }}u));
        staged[i] = word <= LAST_WORD ? load_weights(tap_start + word, slice) : Word(0);
    }
    memoryBarrierShared();
    barrier();
}
{% endif %}

// One invocation sums a tile of {{ tile.pixels }} pixels by {{ tile.slices }} output slices in registers. Its neighbours take
// the next pixels and the same weights. With no window, this is a batched matrix product.
void compute(ivec3 at) {
    int first_pixel = at.x * {{ tile.pixels }}, first_slice = at.y * {{ tile.slices }};
{% if is_deep %}
    int part = at.z;
    int group = peel(part, BY_GROUPS);
    int tap_part = part;
    int first_step = peel(tap_part, STEP_PARTS) * STEPS_PER_PART, first_tap = tap_part * TAPS_PER_PART;
    int last_step = min(first_step + STEPS_PER_PART, STEPS), last_tap = min(first_tap + TAPS_PER_PART, TAPS);
{% else %}
    int part = 0, group = 0, first_step = 0, first_tap = 0, last_step = STEPS, last_tap = TAPS;
{% endif %}

    // A tile that overhangs the tensor repeats its last pixel, and drops the surplus.
{% for p in range(tile.pixels) %}
    int pixel{{ p }} = min(first_pixel + {{ p }}, PIXELS - 1);
{% if spatial_rank %}
    Point corner{{ p }} = peel_window_corner(pixel{{ p }});  // leaves the image's number
    pixel{{ p }} = row_at(pixel{{ p }}, corner{{ p }});
{% endif %}
{% for s in range(tile.slices) %}
    {{ Sum }} sum{{ s }}_{{ p }} = {{ Sum }}(0);
{% endfor %}
{% endfor %}

{% if spatial_rank %}
    Point position = tap_position(first_tap);
    for (int tap = first_tap; tap < last_tap; ++tap, position = next_tap(position)) {
        Point reach = position * DILATION;
        int tap_start = (group * TAPS + tap) * TAP_WORDS;
{% for p in range(tile.pixels) %}
        bool inside{{ p }} = is_inside(corner{{ p }} + reach);
        source_place place{{ p }} = source_row((inside{{ p }} ? pixel{{ p }} + row_at(0, reach) : 0) * PIXEL_STRIDE + group * GROUP_STRIDE);
{% endfor %}
{% else %}
    {
        int tap_start = group * TAP_WORDS;
{% for p in range(tile.pixels) %}
        const bool inside{{ p }} = true;
        source_place place{{ p }} = source_row(pixel{{ p }} * PIXEL_STRIDE + group * GROUP_STRIDE);
{% endfor %}
{% endif %}
{% if staged_steps %}
        for (int run = first_step; run < last_step; run += {{ staged_steps }}) {
        stage(tap_start, run, first_slice);
        for (int step = run; step < min(run + {{ staged_steps }}, last_step); ++step) {
            int first_word = (step - run) * {{ weights.step_words * tile.slices }};
{% else %}
        for (int step = first_step; step < last_step; ++step) {
{% endif %}
{% for p in range(tile.pixels) %}
            Inputs x{{ p }} = inputs_at(place{{ p }}, step, inside{{ p }});
{% endfor %}
{% for s in range(tile.slices) %}
{% if staged_steps %}
            Weights w{{ s }} = decode(step, first_slice + {{ s }}{% for word in range(weights.step_words) %}, staged[first_word + {{ word * tile.slices + s }}]{% endfor %});
{% else %}
            Weights w{{ s }} = weights_at(tap_start, step, weights_slice(first_slice + {{ s }}));
{% endif %}
{% for p in range(tile.pixels) %}
            sum{{ s }}_{{ p }} = accumulate(sum{{ s }}_{{ p }}, w{{ s }}, x{{ p }});
{% endfor %}
{% endfor %}
        }{{ "}" if staged_steps }}
    }

    int first_row = part * GROUPS * PIXELS + group * GROUP_STRIDE;
{% if is_software %}
    // The sums rotate through the first, so that the epilogue is compiled once and not for each.
    int last_pixel = min(first_pixel + {{ tile.pixels }}, PIXELS);
    for (int slice = first_slice; slice < min(first_slice + {{ tile.slices }}, SLICES); ++slice) {
        epilogue_begin(slice);
        for (int pixel = first_pixel; pixel < last_pixel; ++pixel) {
            write_row(first_row + pixel * PIXEL_STRIDE, slice, {{ T }}(sum0_0));
{% for p in range(1, tile.pixels) %}
            sum0_{{ p - 1 }} = sum0_{{ p }};
{% endfor %}
        }
{% for s in range(1, tile.slices) %}
{% for p in range(tile.pixels) %}
        sum{{ s - 1 }}_{{ p }} = sum{{ s }}_{{ p }};
{% endfor %}
{% endfor %}
    }
{% else %}
{% for s in range(tile.slices) %}
    if (first_slice + {{ s }} >= SLICES) return;
    epilogue_begin(first_slice + {{ s }});
{% for p in range(tile.pixels) %}
    if (first_pixel + {{ p }} < PIXELS) write_row(first_row + (first_pixel + {{ p }}) * PIXEL_STRIDE, first_slice + {{ s }}, {{ T }}(sum{{ s }}_{{ p }}));
{% endfor %}
{% endfor %}
{% endif %}
}
{% endblock %}
