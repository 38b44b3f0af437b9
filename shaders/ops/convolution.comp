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
    pixel{{ p }} = row_at(pixel{{ p }}, corner{{ p }});
{% endif %}
    int source{{ p }} = group * source_group_stride + pixel{{ p }} * source_pixel_stride;
{% endfor %}
{% for s in range(tile_slices) %}
    int filter{{ s }} = group * filter_group_stride + min(first_slice + {{ s }}, slices - 1);
{% for p in range(tile_rows) %}
    {{ T }} sum{{ s }}_{{ p }} = {{ zero }};
{% endfor %}
{% endfor %}

    int last_step = min((part + 1) * steps_per_part, steps);
    for (int step = part * steps_per_part; step < last_step; ++step) {
{% if spatial_rank %}
        int tap = step;
        int offset = peel(tap, source_slices);
        {{ Point }} reach = tap_offset(tap);
        offset += row_at(0, reach) * source_pixel_stride;
{% endif %}
{% for s in range(tile_slices) %}
{% for lane in range(lanes) %}
        {{ T }} w{{ s }}_{{ lane }} = load_weights(filter{{ s }} + (step * {{ lanes }} + {{ lane }}) * slices);
{% endfor %}
{% endfor %}
{% for p in range(tile_rows) %}
{% if spatial_rank %}
        bool inside{{ p }} = is_inside(corner{{ p }} + reach);
        {{ T }} x{{ p }} = load_source(inside{{ p }} ? source{{ p }} + offset : 0){{ " - zero_point" if T == "ivec4" }};
        x{{ p }} = inside{{ p }} ? x{{ p }} : {{ zero }};
{% else %}
        {{ T }} x{{ p }} = load_source(source{{ p }} + step){{ " - zero_point" if T == "ivec4" }};
{% endif %}
{% for s in range(tile_slices) %}
        sum{{ s }}_{{ p }} += {% for lane in range(lanes) %}w{{ s }}_{{ lane }} * x{{ p }}[{{ lane }}]{{ " + " if not loop.last }}{% endfor %};
{% endfor %}
{% endfor %}
    }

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
