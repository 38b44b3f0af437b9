void write_tile(int first_row, int first_pixel, int first_slice) {
{% for s in range(tile.slices) %}
    if (first_slice + {{ s }} >= SLICES) return;
    epilogue_begin(first_slice + {{ s }});
{% for p in range(tile.pixels) %}
    if (first_pixel + {{ p }} < PIXELS) write_row(first_row + (first_pixel + {{ p }}) * PIXEL_STRIDE, first_slice + {{ s }}, {{ T }}(sums[{{ s * tile.pixels + p }}]));
{% endfor %}
{% endfor %}
}
