{% extends "kernel.comp" %}
{% block compute %}
// One invocation turns one slice of 16 Winograd products into 2x2 pixels, A' m A.
void compute(ivec3 at) {
    int image = at.x, slice = at.y;
    int left = pop_coordinate(image, PATCH_COLUMNS) * 2;
    int top = pop_coordinate(image, PATCH_LINES) * 2;

    mat2x4 lines[4];
    for (int y = 0; y < 4; ++y) {
        mat4 m;
        for (int x = 0; x < 4; ++x) m[x] = load_products((y * 4 + x) * PATCHES + at.x, slice);
        lines[y] = mat2x4(m[0] + m[1] + m[2], m[1] - m[2] - m[3]);
    }
    mat2x4 pixels[2] = mat2x4[2](lines[0] + lines[1] + lines[2], lines[1] - lines[2] - lines[3]);
    epilogue_begin(slice);
    for (int y = 0; y < 2; ++y) {
        for (int x = 0; x < 2; ++x) {
            if (top + y < OUTPUT_SIZE.x && left + x < OUTPUT_SIZE.y) {
                write_row((image * OUTPUT_SIZE.x + top + y) * OUTPUT_SIZE.y + left + x, slice, pixels[y][x]);
            }
        }
    }
}
{% endblock %}
