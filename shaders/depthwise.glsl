{# The depthwise kernels share this code. An invocation computes one slice of a strip of pixels.
   The pixels lie a dilation apart, so that their windows overlap and share fetches. #}
// Returns the column of a strip's first pixel, and leaves the number of its line in `strip`.
int peel_first_column(inout int strip) {
    int phase = pop_coordinate(strip, COLUMN_PHASES);
    return phase + pop_coordinate(strip, COLUMN_SETS) * {{ tile_columns }} * DILATION.y;
}

#define Stored {{ "ivec4" if has_zero_point else W }}

// As unsigned numbers, negative columns are too large, and a line in the padding has a width of 0.
bool is_in_line(uint width, int column) { return uint(column) < width; }

// Fetches a column of the line that starts at `first_row`, or any texel for the padding.
Stored fetch_column(int first_row, uint width, int column, int slice) { return load_source(is_in_line(width, column) ? first_row + column : 0, slice); }

{{ W }} decode_column(Stored stored, uint width, int column) { return is_in_line(width, column) ? {{ W }}(stored{{ " - ZERO_POINT" if has_zero_point }}) : {{ W }}(0); }

{{ W }} source_or_zero(int first_row, uint width, int column, int slice) { return decode_column(fetch_column(first_row, width, column, slice), width, column); }

{% if fetches_ahead %}
// These hold a line's inputs to a strip, for a kernel that fetches them all before it uses any.
Stored {% for column in source_columns %}{{ ", " if not loop.first }}fetched{{ column }}{% endfor %};

// The branch is always taken. Without it, AMD's compiler waits for each fetch before it starts the next.
void fetch_line(int first_row, uint width, int first_column, int slice) {
    if (STEPS > 0) {
{% for column in source_columns %}
        fetched{{ column }} = fetch_column(first_row, width, first_column + {{ column }} * DILATION.y, slice);
{% endfor %}
    }
}

{% endif %}
uint width_of_line(int line) { return uint(line) < uint(SOURCE_SIZE.x) ? uint(SOURCE_SIZE.y) : 0u; }

// Writes the first pixels of a strip, as many as lie before `last_column`.
void write_strip(int first_row, int first_column, int last_column, int slice{% for p in range(tile_columns) %}, {{ W }} sum{{ p }}{% endfor %}) {
{% if rolls_epilogue %}
    // Each sum is shifted into the first position in turn, so that the epilogue is compiled once.
    last_column = min(last_column, first_column + {{ tile_columns }} * DILATION.y);
    for (int column = first_column; column < last_column; column += DILATION.y) {
        write_row(first_row + column, slice, {{ T }}(sum0));
{% for p in range(1, tile_columns) %}
        sum{{ p - 1 }} = sum{{ p }};
{% endfor %}
    }
{% else %}
{% for p in range(tile_columns) %}
    int column{{ p }} = first_column + {{ p }} * DILATION.y;
    if (column{{ p }} < last_column) write_row(first_row + column{{ p }}, slice, {{ T }}(sum{{ p }}));
{% endfor %}
{% endif %}
}
