{% extends "kernel.comp" %}
{% block compute %}
{% for box, output, Type, zero, rank, cuts_rows in boxes %}
{% set BOX = box | upper %}
int {{ box }}_start(int axis) {
    {{ box }}_starts_begin(axis >> 2);
    return {{ box }}_starts(0, axis >> 2)[axis & 3];
}

{{ Type }} {{ box }}_at(int row, int slice) {
    slice = clamp(slice, 0, ({{ BOX }}_CHANNELS - 1) >> 2);
    {{ box }}_begin(slice);
    return {{ box }}(row, slice);
}

void write_{{ box }}(int texel) {
    int box_row = texel, box_slice = peel(box_row, {{ BOX }}_REACH);
    if (box_row >= {{ BOX }}_ROWS) return;
    int rest = box_row, row = 0;
{% for axis in range(rank - 1) | reverse %}
    row += ({{ box }}_start({{ axis }}) + peel(rest, {{ BOX }}_SIZE{{ axis }})) * {{ BOX }}_ROW_STRIDE{{ axis }};
{% endfor %}
{% if cuts_rows %}
    int first = {{ box }}_start({{ rank - 1 }}), slice = (first >> 2) + box_slice;
    if (slice * 4 >= {{ BOX }}_TARGET_CHANNELS) return;
    // The box's channels for this texel's lanes, which two of its own texels hold.
    ivec4 channel = slice * 4 + ivec4(0, 1, 2, 3) - first;
    {{ Type }} both = pick(lanes_below(4 - (first & 3)), {{ box }}_at(box_row, box_slice), {{ box }}_at(box_row, box_slice - 1));
    {{ Type }} moved = interleave({% for lane in "xyzw" %}spread(both, channel.{{ lane }} & 3){{ ", " if not loop.last }}{% endfor %});
    store_{{ output }}(row, slice, pick(lessThan(uvec4(channel), uvec4({{ BOX }}_CHANNELS)), moved, load_{{ box }}_before(row, slice)));
{% else %}
    store_{{ output }}(row, box_slice, pick(lanes_below({{ BOX }}_CHANNELS - box_slice * 4), {{ box }}_at(box_row, box_slice), {{ zero }}));
{% endif %}
}

{% endfor %}
// One thread writes one texel that a box reaches into.
void compute(ivec3 at) {
{% for each in boxes %}
    if (at.z == {{ loop.index0 }}) write_{{ each.name }}(at.x);
{% endfor %}
}
{% endblock %}
