{# Each output pixel sees a window of the source. #}
{% include "window.glsl" %}

const bool HAS_WINDOW = true;

// These hold where each window starts, as a position and as a pixel of the source.
Point corners[OWN_PIXELS];
int corner_pixels[OWN_PIXELS];
Point next_position;

// A tile that overhangs the tensor repeats its last pixel, and drops the surplus.
void start_pixels(int first_pixel, int first_tap) {
    int image;
{% for p in range(own_pixels) %}
    image = min(first_pixel + {{ p }}, PIXELS - 1);
    corners[{{ p }}] = peel_window_corner(image);
    corner_pixels[{{ p }}] = row_at(image, corners[{{ p }}]);
{% endfor %}
    next_position = tap_position(first_tap);
}

void locate(int pixel, Point reach, int group) {
    are_inside[pixel] = is_inside(corners[pixel] + reach);
    places[pixel] = source_row((are_inside[pixel] ? corner_pixels[pixel] + row_at(0, reach) : 0) * PIXEL_STRIDE + group * GROUP_STRIDE);
}

void locate_next_tap(int group) {
    Point reach = next_position * DILATION;
    next_position = next_tap(next_position);
{% for p in range(own_pixels) %}
    locate({{ p }}, reach, group);
{% endfor %}
}
