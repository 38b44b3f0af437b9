{% extends "kernel.comp" %}
{% block compute %}
// One invocation computes a pixel, or with channels first four neighbouring pixels. Each is the mean
// of a box of the frame. A box that is one pixel wide gives bilinear interpolation.
// kernels/logical/images.py describes the parameters.
ivec4 flags, frame, starts, row_strides, column_strides;
vec4 x_row, y_row, inside, fill, scale, offset, std, mean, lowest, colour_offset;
mat4 colour_matrix;

vec4 float_parameter(int image, int slice) { return intBitsToFloat(load_parameters(image, slice)); }

void read_parameters(int image) {
{% for name in ("frame", "starts", "row_strides", "column_strides") %}
    {{ name }} = load_parameters(image, AT_{{ name | upper }});
{% endfor %}
{% for name in ("x_row", "y_row", "inside", "fill", "scale", "offset", "std", "mean", "lowest", "colour_offset") %}
    {{ name }} = float_parameter(image, AT_{{ name | upper }});
{% endfor %}
    colour_matrix = mat4(float_parameter(image, AT_COLOUR_MATRIX), float_parameter(image, AT_COLOUR_MATRIX + 1),
                         float_parameter(image, AT_COLOUR_MATRIX + 2), float_parameter(image, AT_COLOUR_MATRIX + 3));
}

float element(int index) { return float(spread(load_pixels(index >> 2, 0), index & 3).x); }

vec4 colour_at(ivec2 pixel) {
    ivec2 chroma = pixel >> frame.zw;
    ivec4 at = starts + ivec4(pixel.y, chroma.yyy) * row_strides + ivec4(pixel.x, chroma.xxx) * column_strides;
    vec4 components = vec4(element(at.x), element(at.y), element(at.z), {{ "element(at.w)" if colours == 4 else "0.0" }});
{% if is_normalized %}
    vec4 colour = colour_matrix * (components * std + mean) + colour_offset;
{% else %}
{% if may_be_nan %}
    components = pick(isnan(components), vec4(0.0), components);
{% endif %}
    components = clamp(roundEven(components * std + mean), lowest, vec4(255.0));
    vec4 colour = clamp(colour_matrix * components + colour_offset, 0.0, 255.0);
{% endif %}
    return {{ "vec4(dot(colour.rgb, vec3%s))" % (gray_weights,) if colours == 1 else "colour" }};
}

vec4 box_mean(vec2 centre) {
    vec2 size = vec2(x_row.w, y_row.w);
    // Everything far outside the frame looks the same, and this keeps the positions small.
    vec2 low = clamp(centre - 0.5 * size, -size - 1.0, vec2(frame.xy) + 1.0), high = low + size;
    ivec2 first = ivec2(floor(low)), end = ivec2(ceil(high));
    vec4 sum = vec4(0.0);
    for (int y = first.y; y < end.y; ++y) {
        for (int x = first.x; x < end.x; ++x) {
            vec2 covered = min(high, vec2(x + 1, y + 1)) - max(low, vec2(x, y));
            ivec2 nearest = clamp(ivec2(x, y), ivec2(0), frame.xy - 1);
            bool is_seen = flags.y != 0 || nearest == ivec2(x, y);
            sum += covered.x * covered.y * pick(bvec4(is_seen), colour_at(nearest), fill);
        }
    }
    return sum / ((high.x - low.x) * (high.y - low.y));
}

vec4 pixel_at(int x, int y) {
    vec3 centre = vec3(vec2(x, y) + 0.5, 1.0);
    bool is_shown = all(greaterThanEqual(centre.xy, inside.xy)) && all(lessThan(centre.xy, inside.zw));
    vec4 colour = is_shown ? box_mean(vec2(dot(x_row.xyz, centre), dot(y_row.xyz, centre))) : fill;
    return colour * scale + offset;
}

void compute(ivec3 at) {
    flags = load_parameters(at.z, AT_FLAGS);
    if (flags.x == 0) return;
    read_parameters(at.z);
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
