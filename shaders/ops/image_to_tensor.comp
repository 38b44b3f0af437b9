{% extends "kernel.comp" %}
{% block compute %}
// One invocation computes a pixel, or with channels first four neighbouring pixels. Each is the mean
// of a box of the frame. A box that is one pixel wide gives bilinear interpolation.
// kernels/logical/images.py describes the parameters. Each is loaded late, to spare registers.
int image;

ivec4 integers(int field) { return load_parameters(image, field); }
vec4 floats(int field) { return intBitsToFloat(integers(field)); }
float element(int index) { return float(spread(load_pixels(index >> 2, 0), index & 3).x); }

// Returns red, green and blue. Alpha is the fourth component, which no colour matrix changes.
vec4 colour_at(ivec2 pixel) {
    ivec2 chroma = pixel >> integers(AT_FRAME).zw;
    ivec4 at = integers(AT_STARTS) + ivec4(pixel.y, chroma.yyy) * integers(AT_ROW_STRIDES)
             + ivec4(pixel.x, chroma.xxx) * integers(AT_COLUMN_STRIDES);
    vec4 components = vec4(element(at.x), element(at.y), element(at.z), {{ "element(at.w)" if colours == 4 else "0.0" }});
{% if may_be_nan %}
    components = pick(isnan(components), vec4(0.0), components);
{% endif %}
    components = components * floats(AT_STD) + floats(AT_MEAN);
{% if not is_normalized %}
    components = clamp(roundEven(components), vec4(floats(AT_LOWEST).x, 0.0, 0.0, 0.0), vec4(255.0));
{% endif %}
    mat3 matrix = mat3(floats(AT_COLOUR_MATRIX).rgb, floats(AT_COLOUR_MATRIX + 1).rgb, floats(AT_COLOUR_MATRIX + 2).rgb);
    vec3 colour = matrix * components.xyz + floats(AT_COLOUR_OFFSET).rgb;
{% if not is_normalized %}
    colour = clamp(colour, 0.0, 255.0);
{% endif %}
    return {{ "vec4(dot(colour, vec3%s))" % (gray_weights,) if colours == 1 else "vec4(colour, components.w)" }};
}

vec4 pixel_at(int column, int row) {
    vec3 centre = vec3(vec2(column, row) + 0.5, 1.0);
    vec4 x_row = floats(AT_X_ROW), y_row = floats(AT_Y_ROW), inside = floats(AT_INSIDE);
    vec2 size = vec2(x_row.w, y_row.w), low = vec2(dot(x_row.xyz, centre), dot(y_row.xyz, centre)) - 0.5 * size;
    ivec2 sides = integers(AT_FRAME).xy;
    // Everything far outside the frame looks the same, and this keeps the positions small.
    low = clamp(low, -size - 1.0, vec2(sides) + 1.0);
    vec2 high = low + size;
    ivec2 first = ivec2(floor(low)), end = ivec2(ceil(high));
    if (integers(AT_FLAGS).y == 0) {
        first = max(first, 0);
        end = min(end, sides);
    }
    if (any(lessThan(centre.xy, inside.xy)) || any(greaterThanEqual(centre.xy, inside.zw))) end = first;

    vec4 sum = vec4(0.0);
    float unseen = (high.x - low.x) * (high.y - low.y);
    for (int y = first.y; y < end.y; ++y) {
        for (int x = first.x; x < end.x; ++x) {
            vec2 covered = min(high, vec2(x + 1, y + 1)) - max(low, vec2(x, y));
            sum += covered.x * covered.y * colour_at(clamp(ivec2(x, y), ivec2(0), sides - 1));
            unseen -= covered.x * covered.y;
        }
    }
    vec4 mean = (sum + unseen * floats(AT_FILL)) / ((high.x - low.x) * (high.y - low.y));
    return mean * floats(AT_SCALE) + floats(AT_OFFSET);
}

void compute(ivec3 at) {
    image = at.z;
    if (integers(AT_FLAGS).x == 0) return;
{% if channels_first %}
    vec4 a = vec4(0.0), b = a, c = a, d = a;
    for (int lane = 0; lane < 4; ++lane) {
        a = b; b = c; c = d;
        d = pixel_at(at.x * 4 + lane, at.y);
    }
    int clip = quotient(at.z, CLIP_LENGTH), images = CLIP_LENGTH.value;
    int first_row = (at.z + clip * images * {{ colours - 1 }}) * HEIGHT + at.y;
{% for lane in "xyzw"[:colours] %}
    write(first_row + {{ loop.index0 }} * images * HEIGHT, at.x, vec4(a.{{ lane }}, b.{{ lane }}, c.{{ lane }}, d.{{ lane }}));
{% endfor %}
{% else %}
    write((at.z * HEIGHT + at.y) * WIDTH + at.x, 0, pixel_at(at.x, at.y));
{% endif %}
}
{% endblock %}
