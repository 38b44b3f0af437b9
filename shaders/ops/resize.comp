{% extends "kernel.comp" %}
{% block compute %}
// One invocation blends four pixels into one, for a run of slices. An entry of `lines` or
// `columns` holds two source positions and their weights, as bits where those are floats.
void compute(int invocation) {
    int row = invocation;
    int first_slice = peel(row, slice_runs) * slices_per_run;
    int image = row;
    ivec4 x = load_columns(peel(image, output_width));
    ivec4 y = load_lines(peel(image, output_height));
    int slices = epilogue_slices.value;
    ivec4 corners = ((image * source_size.x + y.xyxy) * source_size.y + x.xxyy) * slices;
{% if T == "vec4" %}
    vec4 share = intBitsToFloat(y.zwzw) * intBitsToFloat(x.zzww);
{% else %}
    ivec4 share = y.zwzw * x.zzww;
{% endif %}
    for (int slice = first_slice; slice < min(first_slice + slices_per_run, slices); ++slice) {
        write(row, slice, load_source(corners.x + slice) * share.x + load_source(corners.y + slice) * share.y
                        + load_source(corners.z + slice) * share.z + load_source(corners.w + slice) * share.w);
    }
}
{% endblock %}
