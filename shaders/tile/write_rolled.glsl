{# Each sum is shifted into the first position in turn, so that the epilogue is compiled once. #}
// On a GPU, a long epilogue fetches its tables again for each pixel, which saves registers.
const bool KEEPS_TABLES = {{ (not has_register_pressure) | lower }};

void shift_pixels() {
{% for p in range(1, tile.pixels) %}
    sums[{{ p - 1 }}] = sums[{{ p }}];
{% endfor %}
}

void shift_slices() {
{% for index in range(tile.pixels, tile.slices * tile.pixels) %}
    sums[{{ index - tile.pixels }}] = sums[{{ index }}];
{% endfor %}
}

void write_tile(int first_row, int first_pixel, int first_slice) {
    int end_pixel = min(first_pixel + TILE_PIXELS, PIXELS);
    for (int slice = first_slice; slice < min(first_slice + TILE_SLICES, SLICES); ++slice) {
        if (KEEPS_TABLES) epilogue_begin(slice);
        for (int pixel = first_pixel; pixel < end_pixel; ++pixel) {
            if (!KEEPS_TABLES) epilogue_begin(slice);
            write_row(first_row + pixel * PIXEL_STRIDE, slice, {{ T }}(sums[0]));
            shift_pixels();
        }
        shift_slices();
    }
}
