{% extends "kernel.comp" %}
{% block compute %}
{% include "depthwise.glsl" %}
{% include "weights.glsl" %}

const int COLUMNS = {{ tile_columns }};

// For a strip of pixels, these hold one slice of the depthwise result and all the pointwise sums.
vec4 filtered[COLUMNS], sums[{{ tile_slices }} * COLUMNS];

void filter_line(int image, ivec2 start, int first_tap, int slice) {
    int first_row = (image * SOURCE_SIZE.x + start.x) * SOURCE_SIZE.y;
    uint width = width_of_line(start.x);
{% for tap in range(run) %}
    vec4 w{{ tap }} = vec4(load_taps(first_tap + {{ tap }}, slice));
{% endfor %}
{% for column in source_columns %}
    vec4 x{{ column }} = source_or_zero(first_row, width, start.y + {{ column }} * DILATION.y, slice);
{% for p in range(tile_columns) if 0 <= column - p * column_stride < run %}
    filtered[{{ p }}] += w{{ column - p * column_stride }} * x{{ column }};
{% endfor %}
{% endfor %}
}

vec4 product(Weights w, vec4 x) { return {% for depth in range(weights.step_depth) %}{{ " + " if depth }}w.at_depth[{{ depth }}] * x[{{ depth }}]{% endfor %}; }

void mix_channels(int first_row, int first_column, int slice) {
    between_begin(slice);
{% for p in range(tile_columns) %}
    filtered[{{ p }}] = between(first_row + min(first_column + {{ p }} * DILATION.y, OUTPUT_SIZE.y - 1), slice, filtered[{{ p }}]);
    filtered[{{ p }}] = pick(lanes_below(SOURCE_CHANNELS - slice * 4), filtered[{{ p }}], vec4(0));
{% endfor %}
{% for s in range(tile_slices) %}
    Weights w{{ s }} = weights_at(0, slice, min({{ s }}, LAST_WEIGHTS_SLICE));
{% for p in range(tile_columns) %}
    sums[{{ s * tile_columns + p }}] += product(w{{ s }}, filtered[{{ p }}]);
{% endfor %}
{% endfor %}
}

void compute(ivec3 at) {
    int image = at.x;
    int first_column = peel_first_column(image);
    int first_row = image * OUTPUT_SIZE.y;
    ivec2 corner = ivec2(pop_coordinate(image, OUTPUT_HEIGHT), first_column) * STRIDE - PADDING;
{% for index in range(tile_slices * tile_columns) %}
    sums[{{ index }}] = vec4(0);
{% endfor %}
    int slice = 0;
    do {
{% for p in range(tile_columns) %}
        filtered[{{ p }}] = vec4(0);
{% endfor %}
        int line = 0;
        do filter_line(image, corner + ivec2(line * DILATION.x, 0), line * {{ run }}, slice);
        while (++line < FILTER_LINES);
        mix_channels(first_row, first_column, slice);
    } while (++slice * 4 < SOURCE_CHANNELS);

    // Each sum is shifted into the first position in turn, so that the epilogue is compiled once.
    for (slice = 0; slice < SLICES; ++slice) {
        epilogue_begin(slice);
        write_strip(first_row, first_column, OUTPUT_SIZE.y, slice{% for p in range(tile_columns) %}, sums[{{ p }}]{% endfor %});
{% for index in range(tile_columns, tile_slices * tile_columns) %}
        sums[{{ index - tile_columns }}] = sums[{{ index }}];
{% endfor %}
    }
}
{% endblock %}
