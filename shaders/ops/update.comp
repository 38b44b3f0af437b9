{% extends "kernel.comp" %}
{% block compute %}
int start_along(int axis) {
    starts_begin(axis >> 2);
    return starts(0, axis >> 2)[axis & 3];
}

{{ T }} box_at(int row, int slice) {
    slice = clamp(slice, 0, LAST_BOX_SLICE);
    box_begin(slice);
    return box(row, slice);
}

// One invocation writes one texel that the box reaches into.
void compute(ivec3 at) {
    int rest = at.x, row = 0;
{% for axis in range(rank - 1) | reverse %}
    row += (start_along({{ axis }}) + peel(rest, BOX_SIZE{{ axis }})) * ROW_STRIDE{{ axis }};
{% endfor %}
{% if cuts_rows %}
    int first = start_along({{ rank - 1 }}), slice = (first >> 2) + at.y;
    if (slice >= SLICES) return;
    // The box's channels for this texel's lanes, which two of its own texels hold.
    ivec4 channel = slice * 4 + ivec4(0, 1, 2, 3) - first;
    {{ T }} low = box_at(at.x, at.y - 1), high = box_at(at.x, at.y);
    {{ T }} both = pick(lanes_below(4 - (first & 3)), high, low);
    {{ T }} moved = interleave({% for lane in "xyzw" %}spread(both, channel.{{ lane }} & 3){{ ", " if not loop.last }}{% endfor %});
    write(row, slice, pick(lessThan(uvec4(channel), uvec4(BOX_CHANNELS)), moved, load_before(row, slice)));
{% else %}
    write(row, at.y, box_at(at.x, at.y));
{% endif %}
}
{% endblock %}
