{% extends "kernel.comp" %}
{% block compute %}
// One invocation sums one slice of {{ tile_columns }} pixels in a line. They lie a dilation apart, so their
// windows overlap and share fetches. A step is a run of {{ run }} taps in one line of the filter.
void compute(int invocation) {
    int part = invocation;
    int slice = peel(part, epilogue_slices);
    int first_x = peel(part, column_phases);
    first_x += peel(part, column_tiles) * {{ tile_columns }} * dilation.y;
    int y = peel(part, output_height);
    int image = peel(part, images);
    int slices = epilogue_slices.value;
    ivec2 corner = ivec2(y, first_x) * stride - padding;

{% for p in range(tile_columns) %}
    {{ T }} sum{{ p }} = {{ zero }};
{% endfor %}
    int last_step = min((part + 1) * steps_per_part, steps);
    for (int step = part * steps_per_part; step < last_step; ++step) {
        int filter_y = step;
        int filter_x = peel(filter_y, runs_per_line) * {{ run }};
        ivec2 start = corner + ivec2(filter_y, filter_x) * dilation;
        // As unsigned numbers, negative positions are too large; no column is below a width of 0.
        uint width = uint(start.x) < uint(source_size.x) ? uint(source_size.y) : 0u;
        int first_texel = ((image * source_size.x + start.x) * source_size.y + start.y) * slices + slice;
{% for tap in range(run) %}
        {{ T }} w{{ tap }} = load_weights((step * {{ run }} + {{ tap }}) * slices + slice);
{% endfor %}
{% for column in columns %}
        bool inside{{ column }} = uint(start.y + {{ column }} * dilation.y) < width;
        {{ T }} x{{ column }} = load_source(inside{{ column }} ? first_texel + {{ column }} * dilation.y * slices : 0);
        x{{ column }} = inside{{ column }} ? x{{ column }}{{ " - zero_point" if T == "ivec4" }} : {{ zero }};
{% endfor %}
{% for p in range(tile_columns) %}
        sum{{ p }} += {% for tap in range(run) %}w{{ tap }} * x{{ p * column_stride + tap }}{{ " + " if not loop.last }}{% endfor %};
{% endfor %}
    }

    // The sums rotate through sum0, so that the epilogue is compiled once and not for each.
    epilogue_begin(slice);
    int first_row = ((part * images.value + image) * output_height.value + y) * output_size.y;
    int last_x = min(first_x + {{ tile_columns }} * dilation.y, output_size.y);
    for (int x = first_x; x < last_x; x += dilation.y) {
        write_row(first_row + x, slice, sum0);
{% for p in range(1, tile_columns) %}
        sum{{ p - 1 }} = sum{{ p }};
{% endfor %}
    }
}
{% endblock %}
