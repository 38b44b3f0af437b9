{# Geometry of a window that slides over 2 or 3 axes. Component 0 is the outermost axis. #}
{% set Point = "ivec" ~ spatial_rank %}
// Takes the position off an output row, and gives the source position of that window's first tap.
{{ Point }} peel_window_corner(inout int row) {
    {{ Point }} position;
{% for axis in range(spatial_rank) | reverse %}
    position[{{ axis }}] = peel(row, output_size{{ axis }});
{% endfor %}
    return position * stride - padding;
}

{{ Point }} tap_offset(int tap) {
    {{ Point }} position;
{% for axis in range(spatial_rank - 1, 0, -1) %}
    position[{{ axis }}] = peel(tap, window_size{{ axis }});
{% endfor %}
    position[0] = tap;
    return position * dilation;
}

// As unsigned numbers, negative positions are too large.
bool is_inside({{ Point }} position) { return all(lessThan(uvec{{ spatial_rank }}(position), uvec{{ spatial_rank }}(source_size))); }

int row_at(int image, {{ Point }} position) {
    int row = image;
{% for axis in range(spatial_rank) %}
    row = row * source_size[{{ axis }}] + position[{{ axis }}];
{% endfor %}
    return row;
}
