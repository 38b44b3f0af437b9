{% extends "kernel.comp" %}
{% block compute %}
// One invocation blends four pixels into one, for a run of slices. An entry of `lines` or
// `columns` holds two source positions and their weights, as bits where those are floats.
void compute(ivec3 at) {
    int image = at.x, first_slice = at.y * SLICES_PER_RUN;
    ivec4 x = load_columns(pop_coordinate(image, OUTPUT_WIDTH), 0);
    ivec4 y = load_lines(pop_coordinate(image, OUTPUT_HEIGHT), 0);
    ivec4 corners = (image * SOURCE_SIZE.x + y.xyxy) * SOURCE_SIZE.y + x.xxyy;
    source_place a = source_row(corners.x), b = source_row(corners.y), c = source_row(corners.z), d = source_row(corners.w);
{% if T == "vec4" %}
    vec4 share = intBitsToFloat(y.zwzw) * intBitsToFloat(x.zzww);
{% else %}
    ivec4 share = y.zwzw * x.zzww;
{% endif %}
    for (int slice = first_slice; slice < min(first_slice + SLICES_PER_RUN, SLICES); ++slice) {
        write(at.x, slice, source_at(a, slice) * share.x + source_at(b, slice) * share.y
                         + source_at(c, slice) * share.z + source_at(d, slice) * share.w);
    }
}
{% endblock %}
