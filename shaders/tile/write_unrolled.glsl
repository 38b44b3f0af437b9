{# Writes a tile, with a copy of the epilogue for each of its texels. #}
// With no branch between the pixels, the compiler shares more of their work, but needs more
// registers. A tile that overhangs the tensor then writes its last pixel again.
const bool SKIPS_OVERHANG = {{ (not staging) | lower }};

void write_pixel(int first_row, int pixel, int slice, {{ Sum }} sum) {
    if (SKIPS_OVERHANG && pixel >= PIXELS) return;
    write_row(first_row + (SKIPS_OVERHANG ? pixel : min(pixel, PIXELS - 1)) * PIXEL_STRIDE, slice, {{ T }}(sum));
}

void write_tile(int first_row, int first_pixel, int first_slice) {
    if (!is_wanted) return;
{% for s in range(tile.slices) %}
{% if s %}
    if (first_slice + {{ s }} >= SLICES) return;
{% endif %}
    epilogue_begin(first_slice + {{ s }});
{% for p in range(tile.pixels) %}
    write_pixel(first_row, first_pixel + {{ p }}, first_slice + {{ s }}, sums[{{ s * tile.pixels + p }}]);
{% endfor %}
{% endfor %}
}
