{% extends "kernel.comp" %}
{% block compute %}
{% include "gemm.glsl" %}
{% if spatial_rank %}

{% include "window.glsl" %}
{% endif %}
{% if staged_steps %}

shared Weights staged[{{ staged_steps * tile.slices }}];

// The work group fetches and decodes the weights of its next {{ staged_steps }} steps together.
void stage(int tap_start, int first_step, int first_slice) {
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < uint(staged.length()); i += gl_WorkGroupSize.x) {
        int step = min(first_step + int(i / {{ tile.slices }}u), STEPS - 1);
        staged[i] = weights_at(tap_start, step, weights_slice(first_slice + int(i % {{ tile.slices }}u)));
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

    // No loop here is empty. One that tests first keeps a second copy of the sums on AMD.
{% if spatial_rank %}
    int tap = first_tap;
    Point position = tap_position(first_tap);
    do {
        Point reach = position * DILATION;
        position = next_tap(position);
        int tap_start = (group * TAPS + tap) * TAP_ROWS;
{% for p in range(tile.pixels) %}
        bool inside{{ p }} = is_inside(corner{{ p }} + reach);
        source_place place{{ p }} = source_row((inside{{ p }} ? pixel{{ p }} + row_at(0, reach) : 0) * PIXEL_STRIDE + group * GROUP_STRIDE);
{% endfor %}
{% else %}
    {
        int tap_start = group * TAP_ROWS;
{% for p in range(tile.pixels) %}
        const bool inside{{ p }} = true;
        source_place place{{ p }} = source_row(pixel{{ p }} * PIXEL_STRIDE + group * GROUP_STRIDE);
{% endfor %}
{% endif %}
        int step = first_step;
{% if staged_steps %}
        do {
        stage(tap_start, step, first_slice);
        int next = 0, end = min(step + {{ staged_steps }}, last_step);
{% endif %}
        do {
{% for p in range(tile.pixels) %}
            Inputs x{{ p }} = inputs_at(place{{ p }}, step, inside{{ p }});
{% endfor %}
{% for s in range(tile.slices) %}
{% if staged_steps %}
            Weights w{{ s }} = staged[next + {{ s }}];
{% else %}
            Weights w{{ s }} = weights_at(tap_start, step, weights_slice(first_slice + {{ s }}));
{% endif %}
{% for p in range(tile.pixels) %}
            sum{{ s }}_{{ p }} = accumulate(sum{{ s }}_{{ p }}, w{{ s }}, x{{ p }});
{% endfor %}
{% endfor %}
{% if staged_steps %}
            next += {{ tile.slices }};
        } while (++step < end);
        } while (step < last_step);
{% else %}
        } while (++step < last_step);
{% endif %}
    }{{ " while (++tap < last_tap);" if spatial_rank }}

    int first_row = part * GROUPS * PIXELS + group * GROUP_STRIDE;
{% if rolls_epilogue %}
    // The sums rotate through the first, so that the epilogue is compiled once and not for each.
    int last_pixel = min(first_pixel + {{ tile.pixels }}, PIXELS);
    for (int slice = first_slice; slice < min(first_slice + {{ tile.slices }}, SLICES); ++slice) {
{# A GPU fetches a long epilogue's tables anew, and so has registers left for it. #}
{% if not has_register_pressure %}
        epilogue_begin(slice);
{% endif %}
        for (int pixel = first_pixel; pixel < last_pixel; ++pixel) {
            {{ "write" if has_register_pressure else "write_row" }}(first_row + pixel * PIXEL_STRIDE, slice, {{ T }}(sum0_0));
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
