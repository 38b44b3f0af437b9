{# Geometry of a window that slides over 2 or 3 axes. Component 0 is the outermost axis. #}
#define Point ivec{{ spatial_rank }}

// Splits an output row into its position and the rest. Returns the window's first source position.
Point peel_window_corner(inout int row) {
    Point position;
{% for axis in range(spatial_rank) | reverse %}
    position[{{ axis }}] = pop_coordinate(row, OUTPUT_SIZE{{ axis }});
{% endfor %}
    return position * STRIDE - PADDING;
}

Point tap_position(int tap) {
    Point position;
{% for axis in range(spatial_rank - 1, 0, -1) %}
    position[{{ axis }}] = pop_coordinate(tap, TAPS{{ axis }});
{% endfor %}
    position[0] = tap;
    return position;
}

// Advances to the next tap like an odometer, so that a loop over the taps needs no division.
Point next_tap(Point position) {
    position[{{ spatial_rank - 1 }}] += 1;
{% for axis in range(spatial_rank - 1, 0, -1) %}
    position[{{ axis - 1 }}] += int(position[{{ axis }}] == WINDOW_SIZE[{{ axis }}]);
    position[{{ axis }}] = position[{{ axis }}] == WINDOW_SIZE[{{ axis }}] ? 0 : position[{{ axis }}];
{% endfor %}
    return position;
}

// Compared as unsigned numbers, negative positions are out of range too.
bool is_inside(Point position) { return all(lessThan(uvec{{ spatial_rank }}(position), uvec{{ spatial_rank }}(SOURCE_SIZE))); }

int row_at(int image, Point position) {
    int row = image;
{% for axis in range(spatial_rank) %}
    row = row * SOURCE_SIZE[{{ axis }}] + position[{{ axis }}];
{% endfor %}
    return row;
}
