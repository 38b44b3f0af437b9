{% extends "kernel.comp" %}
{% block compute %}
// One invocation fills one texel through a strided view: at once where the view keeps texels whole,
// and otherwise lane by lane.
void compute(ivec3 at) {
    int row = at.x, slice = at.y;
    int fetches = WHOLE_TEXELS != 0 ? 1 : min(CHANNELS - slice * 4, 4);
    {{ T }} value = {{ zero }};
    for (int lane = 0; lane < fetches; ++lane) {
        int index = row * CHANNELS + slice * 4 + lane, position = OFFSET;
        bool inside = true;
{% for axis in range(axes - 1, 0, -1) %}
        position += step_along(AXIS{{ axis }}, pop_coordinate(index, SIZE{{ axis }}), inside);
{% endfor %}
        position += step_along(AXIS0, index, inside);
        position = inside ? position : 0;
        int channel = pop_coordinate(position, SOURCE_CHANNELS);
        {{ T }} texel = pick(bvec4(inside), load_source(position, channel >> 2), splat(FILL));
        value = pick(equal(ivec4(0, 1, 2, 3), ivec4(lane)), spread(texel, channel & 3), value);
        value = pick(bvec4(WHOLE_TEXELS), texel, value);
    }
    write(row, slice, value);
}
{% endblock %}
