{% extends "kernel.comp" %}
{% block compute %}
// One invocation turns one slice of 16 Winograd products into 2x2 pixels, A' m A.
void compute(int invocation) {
    int tile = invocation;
    int slice = peel(tile, epilogue_slices);
    int image = tile;
    int left = peel(image, tile_columns) * 2;
    int top = peel(image, tile_lines) * 2;

    mat2x4 lines[4];
    for (int y = 0; y < 4; ++y) {
        mat4 m;
        for (int x = 0; x < 4; ++x) m[x] = load_products(((y * 4 + x) * tiles + tile) * epilogue_slices.value + slice);
        lines[y] = mat2x4(m[0] + m[1] + m[2], m[1] - m[2] - m[3]);
    }
    mat2x4 pixels[2] = mat2x4[2](lines[0] + lines[1] + lines[2], lines[1] - lines[2] - lines[3]);
    epilogue_begin(slice);
    for (int y = 0; y < 2; ++y) {
        for (int x = 0; x < 2; ++x) {
            if (top + y < output_size.x && left + x < output_size.y) {
                write_row((image * output_size.x + top + y) * output_size.y + left + x, slice, pixels[y][x]);
            }
        }
    }
}
{% endblock %}
