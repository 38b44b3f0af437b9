{# A tile that overhangs the tensor writes its last pixel again. That takes no branch, so the
   compiler can share the addresses between slices, and the epilogue's tables between pixels. #}
void write_tile(int first_row, int first_pixel, int first_slice) {
    if (!is_wanted) return;
{% for s in range(tile.slices) %}
{% if s %}
    if (first_slice + {{ s }} >= SLICES) return;
{% endif %}
    epilogue_begin(first_slice + {{ s }});
{% for p in range(tile.pixels) %}
    write_row(first_row + min(first_pixel + {{ p }}, PIXELS - 1) * PIXEL_STRIDE, first_slice + {{ s }}, {{ T }}(sums[{{ s * tile.pixels + p }}]));
{% endfor %}
{% endfor %}
}
