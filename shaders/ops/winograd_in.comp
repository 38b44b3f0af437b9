{% extends "kernel.comp" %}
{% block compute %}
{% include "window.glsl" %}

// One invocation turns one slice of a 4x4 patch into its 16 Winograd terms, B' d B.
void compute(ivec3 at) {
    int image = at.x, slice = at.y;
    ivec2 corner = peel_window_corner(image);

    mat4 lines[4];
    for (int y = 0; y < 4; ++y) {
        mat4 d;
        for (int x = 0; x < 4; ++x) {
            bool inside = is_inside(corner + ivec2(y, x));
            d[x] = load_source(inside ? row_at(image, corner + ivec2(y, x)) : 0, slice);
            d[x] = inside ? d[x] : vec4(0);
        }
        lines[y] = mat4(d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]);
    }
    mat4 terms[4] = mat4[4](lines[0] - lines[2], lines[1] + lines[2], lines[2] - lines[1], lines[1] - lines[3]);
    for (int y = 0; y < 4; ++y) {
        for (int x = 0; x < 4; ++x) write((y * 4 + x) * PATCHES + at.x, slice, terms[y][x]);
    }
}
{% endblock %}
