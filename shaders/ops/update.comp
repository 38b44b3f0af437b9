{% extends "kernel.comp" %}
{% block compute %}
{# Each update gets its own copy of these functions, with its own names and type. #}
{% for each in boxes %}
{% filter replace("box", each.name) | replace("BOX", each.name | upper) | replace("Texel", each.type) | replace("output", each.output) %}
int box_start(int axis) {
    box_starts_begin(axis >> 2);
    return box_starts(0, axis >> 2)[axis & 3];
}

Texel box_at(int row, int slice) {
    slice = clamp(slice, 0, (BOX_CHANNELS - 1) >> 2);
    box_begin(slice);
    return box(row, slice);
}

{% if each.cuts_rows %}
// The update may start within a texel. Two of its own texels then hold the channels for one of the target's.
void box_store(int row, int own_row, int own_slice) {
    int first = box_start(BOX_LAST_AXIS), slice = (first >> 2) + own_slice;
    if (slice * 4 >= BOX_TARGET_CHANNELS) return;
    ivec4 channel = slice * 4 + ivec4(0, 1, 2, 3) - first, lane = channel & 3;
    Texel both = pick(lanes_below(4 - (first & 3)), box_at(own_row, own_slice), box_at(own_row, own_slice - 1));
    Texel moved = interleave(spread(both, lane.x), spread(both, lane.y), spread(both, lane.z), spread(both, lane.w));
    store_output(row, slice, pick(lessThan(uvec4(channel), uvec4(BOX_CHANNELS)), moved, load_box_before(row, slice)));
}
{% else %}
void box_store(int row, int own_row, int slice) {
    store_output(row, slice, pick(lanes_below(BOX_CHANNELS - slice * 4), box_at(own_row, slice), {{ each.zero }}));
}
{% endif %}

void write_box(int texel) {
    int own_row = texel, own_slice = pop_coordinate(own_row, BOX_REACH);
    if (own_row >= BOX_ROWS) return;
    int rest = own_row, row = 0;
{% for axis in range(each.rank - 1) | reverse %}
    row += (box_start({{ axis }}) + pop_coordinate(rest, BOX_SIZE{{ axis }})) * BOX_ROW_STRIDE{{ axis }};
{% endfor %}
    box_store(row, own_row, own_slice);
}

{% endfilter %}
{% endfor %}
// One thread writes one texel that an update reaches into. z tells the updates apart.
void compute(ivec3 at) {
{% for each in boxes %}
    if (at.z == {{ loop.index0 }}) write_{{ each.name }}(at.x);
{% endfor %}
}
{% endblock %}
