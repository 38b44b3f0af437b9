{% extends "kernel.comp" %}
{% block compute %}
{% include "depthwise.glsl" %}

// One invocation moves a strip of {{ tile_columns }} pixels down the image, with the whole filter in registers.
// It fetches each source line once, and adds it to the {{ filter_lines }} output lines that see it.
void compute(ivec3 at) {
    int image = at.x, slice = at.y;
    int first_column = peel_first_column(image);
    int first_line = pop_coordinate(image, LINE_PHASES);
    first_line += pop_coordinate(image, LINE_SETS) * TILE_LINES * DILATION.x;
    int last_line = min(first_line + TILE_LINES * DILATION.x, OUTPUT_SIZE.x);
    ivec2 corner = ivec2(first_line, first_column) * STRIDE - PADDING;

{% for tap in range(filter_lines * run) %}
    {{ W }} w{{ tap }} = {{ W }}(load_taps({{ tap }}, slice));
{% endfor %}
{% for age in range(filter_lines - 1) %}
{% for p in range(tile_columns) %}
    {{ W }} open{{ age }}_{{ p }} = {{ W }}(0);
{% endfor %}
{% endfor %}
    epilogue_begin(slice);

    // `line` is the output line that this iteration completes. The first iterations complete none.
    for (int line = first_line - {{ filter_lines - 1 }} * DILATION.x; line < last_line; line += DILATION.x) {
        int first_row = (image * SOURCE_SIZE.x + corner.x) * SOURCE_SIZE.y;
        uint width = width_of_line(corner.x);
        corner.x += DILATION.x;
{% for column in source_columns %}
        {{ W }} x{{ column }} = source_or_zero(first_row, width, corner.y + {{ column }} * DILATION.y, slice);
{% endfor %}
{% for p in range(tile_columns) %}
{% for age in range(filter_lines) | reverse %}
        {{ W ~ " sum%d" % p if loop.first else "open%d_%d" % (age, p) }} = {{ "open%d_%d + " % (age - 1, p) if age }}{% for tap in range(run) %}w{{ age * run + tap }} * x{{ p * column_stride + tap }}{{ " + " if not loop.last }}{% endfor %};
{% endfor %}
{% endfor %}
        int last_column = line < first_line ? 0 : OUTPUT_SIZE.y;
        write_strip((image * OUTPUT_SIZE.x + line) * OUTPUT_SIZE.y, first_column, last_column, slice{% for p in range(tile_columns) %}, sum{{ p }}{% endfor %});
    }
}
{% endblock %}
