{% extends "kernel.comp" %}
{% set Point = "ivec" ~ spatial_rank %}
{% block compute %}
{% if spatial_rank %}
{% include "window.glsl" %}

{% endif %}
// One invocation sums a tile of {{ tile_rows }} pixels by {{ tile_slices }} output slices in registers. A step is
// one input slice of one filter tap. With no window, this is a batched matrix product.
void compute(int invocation) {
    int part = invocation;
    int first_slice = peel(part, slice_tiles) * {{ tile_slices }};
    int first_pixel = peel(part, pixel_tiles) * {{ tile_rows }};
    int group = peel(part, groups);
    int slices = epilogue_slices.value;

    // A tile that overhangs the tensor repeats its last pixel or slice, and drops the surplus.
{% for p in range(tile_rows) %}
    int pixel{{ p }} = min(first_pixel + {{ p }}, pixels - 1);
{% if spatial_rank %}
    {{ Point }} corner{{ p }} = peel_window_corner(pixel{{ p }});  // leaves the image's number
{% endif %}
{% endfor %}
{% for s in range(tile_slices) %}
    int filter{{ s }} = group * filter_group_stride + min(first_slice + {{ s }}, slices - 1);
{% for p in range(tile_rows) %}
    {{ T }} sum{{ s }}_{{ p }} = {{ zero }};
{% endfor %}
{% endfor %}

    int step = part * steps_per_part;
    int last_step = min(step + steps_per_part, steps);
{% if spatial_rank %}
    while (step < last_step) {
    int tap = quotient(step, source_slices);
    int base = group * source_group_stride - tap * source_slices.value;
    int last_of_tap = min((tap + 1) * source_slices.value, last_step);
    {{ Point }} reach = tap_offset(tap);
{% for p in range(tile_rows) %}
    bool inside{{ p }} = is_inside(corner{{ p }} + reach);
    int source{{ p }} = base + (inside{{ p }} ? row_at(pixel{{ p }}, corner{{ p }} + reach) : 0) * source_pixel_stride;
{% endfor %}
{% else %}
{% for p in range(tile_rows) %}
    int source{{ p }} = group * source_group_stride + pixel{{ p }} * source_pixel_stride;
{% endfor %}
{% endif %}
    for (; step < {{ "last_of_tap" if spatial_rank else "last_step" }}; ++step) {
{% for s in range(tile_slices) %}
{% for lane in range(lanes) %}
        {{ T }} w{{ s }}_{{ lane }} = load_weights(filter{{ s }} + (step * {{ lanes }} + {{ lane }}) * slices);
{% endfor %}
{% endfor %}
{% for p in range(tile_rows) %}
        {{ T }} x{{ p }} = load_source(source{{ p }} + step){{ " - zero_point" if T == "ivec4" }};
{% if spatial_rank %}
        x{{ p }} = inside{{ p }} ? x{{ p }} : {{ zero }};
{% endif %}
{% for s in range(tile_slices) %}
        sum{{ s }}_{{ p }} += {% for lane in range(lanes) %}w{{ s }}_{{ lane }} * x{{ p }}[{{ lane }}]{{ " + " if not loop.last }}{% endfor %};
{% endfor %}
{% endfor %}
    }
{% if spatial_rank %}
    }
{% endif %}

    // The sums rotate through sum0_0, so that the epilogue is compiled once and not for each.
    int first_row = (part * groups.value * pixels) + group * output_group_stride;
    int last_pixel = min(first_pixel + {{ tile_rows }}, pixels);
    for (int slice = first_slice; slice < min(first_slice + {{ tile_slices }}, slices); ++slice) {
        epilogue_begin(slice);
        for (int pixel = first_pixel; pixel < last_pixel; ++pixel) {
            write_row(first_row + pixel * output_pixel_stride, slice, sum0_0);
{% for p in range(1, tile_rows) %}
            sum0_{{ p - 1 }} = sum0_{{ p }};
{% endfor %}
        }
{% for s in range(1, tile_slices) %}
{% for p in range(tile_rows) %}
        sum{{ s - 1 }}_{{ p }} = sum{{ s }}_{{ p }};
{% endfor %}
{% endfor %}
    }
}
{% endblock %}
