{# The generated accessors call these functions. Their layouts must agree with kernels/layout.py. #}
ivec2 wrap(int texel) { return ivec2(texel & 2047, texel >> 11); }
ivec3 wrap_layered(int texel) { return ivec3(texel & 2047, (texel >> 11) & 127, texel >> 18); }
// `band` holds the log2 of the rows in a band, and the bit mask for a row within its band.
ivec2 place_in_bands(int row, ivec2 band, int slices) { return ivec2(row & band.y, (row >> band.x) * slices); }
{% for D in ("Divisor", "SmallDivisor", "KnownDivisor") %}
ivec2 place_in_image(int row, {{ D }} width) {
    int column = pop_coordinate(row, width);
    return ivec2(column, row);
}
{% endfor %}

long4 long4_from_texels(uvec4 front, uvec4 back) { return long4(uvec4(front.xz, back.xz), ivec4(front.yw, back.yw)); }
uvec4 front_texel(long4 a) { return uvec4(a.low.xy, a.high.xy).xzyw; }
uvec4 back_texel(long4 a) { return uvec4(a.low.zw, a.high.zw).xzyw; }
complex4 complex4_from_texels(uvec4 front, uvec4 back) {
    return complex4(uintBitsToFloat(uvec4(front.xz, back.xz)), uintBitsToFloat(uvec4(front.yw, back.yw)));
}
uvec4 front_texel(complex4 a) { return floatBitsToUint(vec4(a.real.xy, a.imaginary.xy).xzyw); }
uvec4 back_texel(complex4 a) { return floatBitsToUint(vec4(a.real.zw, a.imaginary.zw).xzyw); }

// A driver may truncate to half precision, which would bias every layer towards zero. A finite
// value stays finite, since two infinities could make a NaN.
vec4 as_stored_half(vec4 a) {
    uvec4 bits = floatBitsToUint(clamp(a, -65504.0, 65504.0));
    return keep_nan(a, uintBitsToFloat((bits + 0x1000u) & ~0x1FFFu));
}
