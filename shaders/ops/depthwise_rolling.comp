{% extends "kernel.comp" %}
{% block compute %}
// One invocation moves down a strip of {{ tile_columns }} pixels in one slice, with the whole filter in
// registers. It fetches each source line once, and adds it to the {{ open_lines }} output lines that see it.
// Pixels and lines lie a dilation apart, so that their windows overlap.
void compute(int invocation) {
    int image = invocation;
    int slice = peel(image, epilogue_slices);
    int first_x = peel(image, column_phases);
    first_x += peel(image, column_tiles) * {{ tile_columns }} * dilation.y;
    int first_y = peel(image, line_phases);
    first_y += peel(image, line_tiles) * tile_lines * dilation.x;
    int slices = epilogue_slices.value;
    int last_x = min(first_x + {{ tile_columns }} * dilation.y, output_size.y);
    int last_y = min(first_y + tile_lines * dilation.x, output_size.x);
    ivec2 corner = ivec2(first_y, first_x) * stride - padding;

{% for tap in range(filter_size[0] * filter_size[1]) %}
    {{ T }} w{{ tap }} = load_weights({{ tap }} * slices + slice);
{% endfor %}
{% for age in range(open_lines - 1) %}
{% for p in range(tile_columns) %}
    {{ T }} open{{ age }}_{{ p }} = {{ zero }};
{% endfor %}
{% endfor %}
    epilogue_begin(slice);

    // `y` is the line that this turn completes. The first turns only fill the open lines.
    for (int y = first_y - {{ open_lines - 1 }} * dilation.x; y < last_y; y += dilation.x) {
{% for age in range(open_lines) %}
{% for p in range(tile_columns) %}
        {{ T }} sum{{ age }}_{{ p }} = {{ "open%d_%d" % (age - 1, p) if age else zero }};
{% endfor %}
{% endfor %}
{% for line in range([strides[0], filter_size[0]] | min) %}
        {
            int source_y = corner.x + {{ line }} * dilation.x;
            // As unsigned numbers, negative positions are too large; no column is below a width of 0.
            uint width = uint(source_y) < uint(source_size.x) ? uint(source_size.y) : 0u;
            int first_texel = ((image * source_size.x + source_y) * source_size.y + corner.y) * slices + slice;
{% for column in columns %}
            bool inside{{ column }} = uint(corner.y + {{ column }} * dilation.y) < width;
            {{ T }} x{{ column }} = load_source(inside{{ column }} ? first_texel + {{ column }} * dilation.y * slices : 0);
            x{{ column }} = inside{{ column }} ? x{{ column }}{{ " - zero_point" if T == "ivec4" }} : {{ zero }};
{% endfor %}
{% for p in range(tile_columns) %}
{% for filter_y in range(line, filter_size[0], strides[0]) %}
            sum{{ filter_y // strides[0] }}_{{ p }} += {% for tap in range(filter_size[1]) %}w{{ filter_y * filter_size[1] + tap }} * x{{ p * strides[1] + tap }}{{ " + " if not loop.last }}{% endfor %};
{% endfor %}
{% endfor %}
        }
{% endfor %}
        corner.x += {{ strides[0] }} * dilation.x;
{% for age in range(open_lines - 1) %}
{% for p in range(tile_columns) %}
        open{{ age }}_{{ p }} = sum{{ age }}_{{ p }};
{% endfor %}
{% endfor %}

        // The sums rotate through the first, so that the epilogue is compiled once and not for each.
        for (int x = y < first_y ? last_x : first_x; x < last_x; x += dilation.y) {
            write_row((image * output_size.x + y) * output_size.y + x, slice, sum{{ open_lines - 1 }}_0);
{% for p in range(1, tile_columns) %}
            sum{{ open_lines - 1 }}_{{ p - 1 }} = sum{{ open_lines - 1 }}_{{ p }};
{% endfor %}
        }
    }
}
{% endblock %}
