{% extends "kernel.comp" %}
{% block compute %}
{% include "depthwise.glsl" %}

// This is false for the usual filter, where one invocation sums all of it, a line in each step.
const bool IS_SPLIT = {{ is_split | lower }};

// One invocation sums a strip of {{ tile_columns }} pixels. A step is a run of {{ run }} taps in one line of the filter.
void compute(ivec3 at) {
    int image = at.x, slice = at.y, part = IS_SPLIT ? at.z : 0;
    int first_column = peel_first_column(image);
    int output_line = image;
    ivec2 corner = ivec2(pop_coordinate(image, OUTPUT_HEIGHT), first_column) * STRIDE - PADDING;

{% for p in range(tile_columns) %}
    {{ W }} sum{{ p }} = {{ W }}(0);
{% endfor %}
    int step = part * STEPS_PER_PART, last_step = IS_SPLIT ? min(step + STEPS_PER_PART, STEPS) : STEPS;
    do {
        ivec2 tap = ivec2(step, 0);
        if (IS_SPLIT) tap.y = pop_coordinate(tap.x, RUNS_PER_LINE);
        ivec2 start = corner + tap * ivec2(1, {{ run }}) * DILATION;
        int first_row = (image * SOURCE_SIZE.x + start.x) * SOURCE_SIZE.y;
        uint width = width_of_line(start.x);
{% for tap in range(run) %}
        {{ W }} w{{ tap }} = {{ W }}(load_taps(step * {{ run }} + {{ tap }}, slice));
{% endfor %}
{% if fetches_ahead %}
        fetch_line(first_row, width, start.y, slice);
{% endif %}
{% for column in source_columns %}
        int column{{ column }} = start.y + {{ column }} * DILATION.y;
        {{ W }} x{{ column }} = decode_column({{ "fetched%d" % column if fetches_ahead else "fetch_column(first_row, width, column%d, slice)" % column }}, width, column{{ column }});
{% for p in range(tile_columns) if 0 <= column - p * column_stride < run %}
        sum{{ p }} += w{{ column - p * column_stride }} * x{{ column }};
{% endfor %}
{% endfor %}
    } while (++step < last_step);

    epilogue_begin(slice);
    write_strip(part * PIXELS + output_line * OUTPUT_SIZE.y, first_column, OUTPUT_SIZE.y, slice{% for p in range(tile_columns) %}, sum{{ p }}{% endfor %});
}
{% endblock %}
