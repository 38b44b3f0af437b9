{% extends "kernel.comp" %}
{% block compute %}
{% include "depthwise.glsl" %}
{% include "dot_product.glsl" %}

// Each lane of `window` holds four neighbouring columns of one channel, the leftmost in its low byte.
// The bytes of `inside` are all ones for those columns that are not padding.
ivec4 window = ivec4(0);
int inside = 0;

void slide_left(ivec4 column, bool is_inside) {
    window = bitfieldInsert(window << 8, column, 0, 8);
    inside = inside << 8 | (is_inside ? 0xFF : 0);
}

// Σ(x - a)(w - b) is Σxw - Σxb - aΣ(w - b). This adds to the first two terms. Padding holds x = a.
void add_window(inout ivec4 sum, inout ivec4 input_term, ivec4 w, int zero_points) {
    ivec4 x = window & inside | (ZERO_POINT & 0xFF) * 0x01010101 & ~inside;
    sum = add_dot(sum, x, w);
{% if has_weights_zero_point %}
    input_term = add_dot(input_term, x, ivec4(zero_points));
{% endif %}
}

// One invocation sums a strip of {{ tile_columns }} pixels. A step is one line of the filter, whose taps lie four to a word.
void compute(ivec3 at) {
    int image = at.x, slice = at.y;
    int first_column = peel_first_column(image);
    int output_line = image;
    ivec2 corner = ivec2(pop_coordinate(image, OUTPUT_HEIGHT), first_column) * STRIDE - PADDING;

    ivec4 weights_term = load_weights_terms(0, slice);
{% for p in range(tile_columns) %}
    ivec4 sum{{ p }} = -weights_term, input_term{{ p }} = ivec4(0);
{% endfor %}
    int step = 0;
    do {
        int line = corner.x + step * DILATION.x, first_row = (image * SOURCE_SIZE.x + line) * SOURCE_SIZE.y;
        uint width = width_of_line(line);
{% for word in range(words) %}
        ivec4 w{{ word }} = load_taps(step * {{ words }} + {{ word }}, slice);
{% endfor %}
        fetch_line(first_row, width, corner.y, slice);
{% for column in source_columns | reverse %}
        slide_left(fetched{{ column }}, is_in_line(width, corner.y + {{ column }} * DILATION.y));
{% for p in range(tile_columns) %}
{% for word in range(words) if p * column_stride + 4 * word == column %}
        add_window(sum{{ p }}, input_term{{ p }}, w{{ word }}, anew_in_each_step({{ "LAST_ZERO_POINTS" if word == words - 1 else "WEIGHTS_ZERO_POINTS" }}, STEPS - step));
{% endfor %}
{% endfor %}
{% endfor %}
    } while (++step < STEPS);

    epilogue_begin(slice);
    write_strip(output_line * OUTPUT_SIZE.y, first_column, OUTPUT_SIZE.y, slice{% for p in range(tile_columns) %}, sum{{ p }} - input_term{{ p }}{% endfor %});
}
{% endblock %}
