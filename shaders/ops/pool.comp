{% extends "kernel.comp" %}
{% block compute %}
{% include "window.glsl" %}

// One invocation combines one slice of one window, leaving out the taps in the padding.
void compute(ivec3 at) {
    int image = at.x, slice = at.y, part = at.z;
    Point corner = peel_window_corner(image);

    {{ T }} total = splat(IDENTITY);
    int first_tap = part * TAPS_PER_PART, last_tap = min(first_tap + TAPS_PER_PART, TAPS);
    Point position = tap_position(first_tap);
    for (int tap = first_tap; tap < last_tap; ++tap, position = next_tap(position)) {
        Point reached = corner + position * DILATION;
        bool inside = is_inside(reached);
        {{ T }} value = load_source(inside ? row_at(image, reached) : 0, slice);
        total = inside ? {{ combine }}(total, value) : total;
    }
    write(part * PIXELS + at.x, slice, total);
}
{% endblock %}
