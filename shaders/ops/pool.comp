{% extends "kernel.comp" %}
{% block compute %}
{% include "window.glsl" %}

// One invocation combines one slice of one window, leaving out the taps in the padding.
void compute(int invocation) {
    int row = invocation;
    int slice = peel(row, epilogue_slices);
    int part = row;
    ivec{{ spatial_rank }} corner = peel_window_corner(part);
    int image = peel(part, images);

    {{ T }} total = splat(identity);
    int last_tap = min((part + 1) * steps_per_part, steps);
    for (int tap = part * steps_per_part; tap < last_tap; ++tap) {
        ivec{{ spatial_rank }} position = corner + tap_offset(tap);
        bool inside = is_inside(position);
        {{ T }} value = load_source(inside ? row_at(image, position) * epilogue_slices.value + slice : 0);
        total = inside ? {{ combine }}(total, value) : total;
    }
    write(row, slice, total);
}
{% endblock %}
