{# 32-bit integers, with C's results wherever GLSL leaves them undefined. #}
ivec4 as_int8(ivec4 a) { return (a << 24) >> 24; }
ivec4 as_uint8(ivec4 a) { return a & 0xFF; }
ivec4 as_int16(ivec4 a) { return (a << 16) >> 16; }
ivec4 as_uint16(ivec4 a) { return a & 0xFFFF; }
{% for T in ("ivec4", "uvec4") %}
uvec4 to_uint({{ T }} a) { return uvec4(a); }
{{ T }} minimum({{ T }} a, {{ T }} b) { return min(a, b); }
{{ T }} maximum({{ T }} a, {{ T }} b) { return max(a, b); }
{{ T }} clip({{ T }} a, {{ T }} low, {{ T }} high) { return min(max(a, low), high); }
{{ T }} bit_and({{ T }} a, {{ T }} b) { return a & b; }
{{ T }} bit_or({{ T }} a, {{ T }} b) { return a | b; }
{{ T }} bit_xor({{ T }} a, {{ T }} b) { return a ^ b; }
// A count outside 0 to 31 is undefined in GLSL.
{{ T }} shift_left({{ T }} a, {{ T }} count) { return pick(lessThan(uvec4(count), uvec4(32)), a << (uvec4(count) & 31u), {{ T }}(0)); }
{{ T }} shift_right({{ T }} a, {{ T }} count) { return a >> clamp(count, {{ T }}(0), {{ T }}(31)); }
{% endfor %}
ivec4 leading_zeros(ivec4 a) { return 31 - findMSB(uvec4(a)); }

// `/` and `%` are undefined for negative operands and for zero, so these divide magnitudes.
uvec4 divide(uvec4 a, uvec4 b) { return a / max(b, 1u); }
uvec4 remainder(uvec4 a, uvec4 b) { return a % max(b, 1u); }
ivec4 divide(ivec4 a, ivec4 b) {
    ivec4 magnitude = ivec4(divide(uvec4(abs(a)), uvec4(abs(b))));
    return pick(lessThan(a ^ b, ivec4(0)), -magnitude, magnitude);
}
ivec4 remainder(ivec4 a, ivec4 b) { return a - divide(a, b) * b; }
