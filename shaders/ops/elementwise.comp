{% extends "kernel.comp" %}
{% block compute %}
{% if by_lane %}
// One invocation computes one texel, a lane at a time. The trip count is not a constant, so the
// loop stays rolled, and needs a quarter of the registers and of the code.
void compute(ivec3 at) {
    int first = at.x * CHANNELS + at.y * 4, lanes = min(CHANNELS - at.y * 4, 4);
    {{ T }} texel = {{ zero }};
    element_begin(0);
    for (int lane = 0; lane < lanes; lane++) {
        bvec4 is_lane = equal(ivec4(0, 1, 2, 3), ivec4(lane));
        texel = pick(is_lane, spread(element(first + lane, 0), 0), texel);
    }
    write(at.x, at.y, texel);
}
{% else %}
// One invocation computes one texel. The epilogue does all of the work.
void compute(ivec3 at) { write(at.x, at.y, {{ zero }}); }
{% endif %}
{% endblock %}
