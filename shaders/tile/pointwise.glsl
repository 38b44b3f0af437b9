{# Each output pixel sees only its own source pixel. #}
const bool HAS_WINDOW = false;

int pixels[OWN_PIXELS];

// A tile that overhangs the tensor repeats its last pixel, and drops the surplus.
void start_pixels(int first_pixel, int first_tap) {
{% for p in range(own_pixels) %}
    pixels[{{ p }}] = min(first_pixel + {{ p }}, PIXELS - 1);
{% endfor %}
}

void locate_next_tap(int group) {
{% for p in range(own_pixels) %}
    are_inside[{{ p }}] = true;
    places[{{ p }}] = source_row(pixels[{{ p }}] * PIXEL_STRIDE + group * GROUP_STRIDE);
{% endfor %}
}
