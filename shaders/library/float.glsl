{# Float functions, with C's results wherever GLSL leaves them undefined. #}
vec4 infinity() { return uintBitsToFloat(uvec4(0x7F800000u)); }
vec4 not_a_number() { return uintBitsToFloat(uvec4(0x7FC00000u)); }
// By the bits, because a compiler may assume that there are no NaNs and drop isnan().
bvec4 nan_lanes(vec4 a) { return greaterThan(floatBitsToInt(a) & 0x7FFFFFFF, ivec4(0x7F800000)); }
ivec4 is_nan(vec4 a) { return ivec4(nan_lanes(a)); }
vec4 keep_nan(vec4 a, vec4 result) { return pick(nan_lanes(a), a, result); }
vec4 with_sign_of(vec4 a, vec4 size) { return uintBitsToFloat(floatBitsToUint(a) & 0x80000000u | floatBitsToUint(abs(size))); }
vec4 bit_or(vec4 a, vec4 b) { return intBitsToFloat(floatBitsToInt(a) | floatBitsToInt(b)); }

// Rounds to the nearest half-precision value, ties to even.
vec4 as_float16(vec4 a) {
    vec4 size = abs(a);
    uvec4 bits = floatBitsToUint(size);
    vec4 normal = uintBitsToFloat((bits + 0xFFFu + ((bits >> 13) & 1u)) & ~0x1FFFu);
    vec4 rounded = pick(lessThan(size, vec4(6.103515625e-5)), roundEven(size * 16777216.0) / 16777216.0, normal);
    return keep_nan(a, with_sign_of(a, pick(greaterThan(rounded, vec4(65504.0)), infinity(), rounded)));
}
ivec4 half_to_bits(vec4 a) {
    uvec2 pairs = uvec2(packHalf2x16(a.xy), packHalf2x16(a.zw));
    return ivec4(pairs.xxyy >> uvec4(0, 16, 0, 16)) & 0xFFFF;
}
vec4 half_from_bits(ivec4 a) {
    uvec4 bits = uvec4(a & 0xFFFF);
    return vec4(unpackHalf2x16(bits.x | bits.y << 16), unpackHalf2x16(bits.z | bits.w << 16));
}

// A NaN in `b` loses, so reductions pass over NaNs as TFLite's do.
vec4 minimum(vec4 a, vec4 b) { return pick(nan_lanes(b), a, min(a, b)); }
vec4 maximum(vec4 a, vec4 b) { return pick(nan_lanes(b), a, max(a, b)); }
vec4 clip(vec4 a, vec4 low, vec4 high) { return keep_nan(a, min(max(a, low), high)); }
vec4 leak(vec4 a, vec4 slope) { return pick(lessThan(a, vec4(0.0)), a * slope, a); }
// round() may take halves either way.
vec4 round_half_away(vec4 a) {
    vec4 whole = trunc(a);
    return whole + sign(a) * step(0.5, abs(a - whole));
}

vec4 divide(vec4 a, vec4 b) { return a / b; }
uvec4 mantissa_of(vec4 a) { return floatBitsToUint(a) & 0x7FFFFFu | 0x800000u; }
ivec4 exponent_of(vec4 a) { return (floatBitsToInt(a) >> 23) & 0xFF; }
ivec4 is_normal_exponent(ivec4 exponent) { return ivec4(lessThan(uvec4(exponent - 1), uvec4(254))); }
// The correctly rounded quotient. `/` may be 2.5 units off, which floor or round makes a whole one.
vec4 divide_exactly(vec4 a, vec4 b) {
    ivec4 divisor = ivec4(mantissa_of(b));
    ivec4 smaller = ivec4(lessThan(mantissa_of(a), mantissa_of(b)));
    ivec4 dividend = ivec4(mantissa_of(a)) << smaller;
    ivec4 mantissa = ivec4(vec4(dividend) / vec4(divisor) * 8388608.0);
    ivec4 rest = (dividend << 23) - mantissa * divisor;
    ivec4 correction = ivec4(roundEven(vec4(rest) / vec4(divisor)));
    rest = (rest - correction * divisor) * 2;
    mantissa += correction + is_less(divisor, rest) - is_less(rest, -divisor);
    ivec4 exponent = exponent_of(a) - exponent_of(b) + 127 - smaller;
    vec4 exact = intBitsToFloat(((exponent - 1) << 23) + mantissa);
    ivec4 normal = is_normal_exponent(exponent_of(a)) & is_normal_exponent(exponent_of(b)) & is_normal_exponent(exponent);
    return where(normal, with_sign_of(sign(a) * sign(b), exact), a / b);
}
// C's fmod, exactly: the mantissas are reduced eight bits at a time.
vec4 remainder(vec4 a, vec4 b) {
    ivec4 gap = max(exponent_of(a) - exponent_of(b), 0);
    uvec4 rest = mantissa_of(a) % mantissa_of(b);
    while (any(greaterThan(gap, ivec4(0)))) {
        rest = (rest << min(gap, 8)) % mantissa_of(b);
        gap -= min(gap, 8);
    }
    vec4 size = vec4(rest) / 8388608.0 * intBitsToFloat(exponent_of(b) << 23);
    vec4 result = pick(lessThan(abs(a), abs(b)), a, with_sign_of(a, size));
    return where(is_equal(b, vec4(0.0)) | is_nan(b) | is_equal(exponent_of(a), ivec4(255)), not_a_number(), result);
}

vec4 square_root(vec4 a) { return pick(lessThan(a, vec4(0.0)), not_a_number(), sqrt(a)); }
vec4 inverse_root(vec4 a) {
    vec4 root = pick(equal(a, vec4(0.0)), with_sign_of(a, infinity()), inversesqrt(a));
    return pick(lessThan(a, vec4(0.0)), not_a_number(), root);
}
// Some GPUs wrap around, or give NaN, where the result is out of range.
vec4 exponential(vec4 a) {
    vec4 value = pick(lessThan(a, vec4(-87.33)), vec4(0.0), exp(clamp(a, -87.33, 88.72)));
    return keep_nan(a, pick(greaterThan(a, vec4(88.72)), infinity(), value));
}
// exp(a) - 1 would lose every digit near zero.
vec4 exponential_less_one(vec4 a) {
    vec4 series = a * (1.0 + a * (0.5 + a * (1.0 / 6.0 + a * (1.0 / 24.0 + a * (1.0 / 120.0 + a / 720.0)))));
    return pick(lessThan(abs(a), vec4(0.25)), series, exponential(a) - 1.0);
}
vec4 logarithm(vec4 a) {
    // Near 1, log() only promises an absolute error.
    vec4 z = (a - 1.0) / (a + 1.0);
    vec4 series = 2.0 * z * (1.0 + z * z * (1.0 / 3.0 + z * z * (0.2 + z * z / 7.0)));
    vec4 value = pick(lessThan(abs(a - 1.0), vec4(0.25)), series, log(a));
    value = pick(equal(a, vec4(0.0)), -infinity(), pick(equal(a, infinity()), a, value));
    return keep_nan(a, pick(lessThan(a, vec4(0.0)), not_a_number(), value));
}
// pow() is undefined for a base that is not positive.
vec4 power(vec4 base, vec4 exponent) {
    vec4 size = exponential(exponent * logarithm(abs(base)));
    size = where(is_equal(abs(base), vec4(1.0)) | is_equal(exponent, vec4(0.0)), vec4(1.0), size);
    vec4 value = pick(equal(fract(exponent * 0.5), vec4(0.5)), with_sign_of(base, size), size);
    ivec4 finite_negative = is_less(base, vec4(0.0)) & is_less(-infinity(), base);
    return where(finite_negative & is_unequal(floor(exponent), exponent), not_a_number(), value);
}
vec4 cube_root(vec4 a) { return with_sign_of(a, exponential(logarithm(abs(a)) / 3.0)); }

vec4 logistic(vec4 a) {
    vec4 small = exponential(-abs(a));
    return pick(lessThan(a, vec4(0.0)), small, vec4(1.0)) / (1.0 + small);
}
// tanh() overflows to NaN on Mali, from about 10.
vec4 hyperbolic_tangent(vec4 a) {
    vec4 shrunk = exponential_less_one(-2.0 * abs(a));
    return with_sign_of(a, shrunk / (shrunk + 2.0));
}
vec4 hard_swish(vec4 a) { return a * clamp(a + 3.0, 0.0, 6.0) / 6.0; }
// The standard normal distribution function, by Abramowitz and Stegun's formula 7.1.26.
vec4 normal_cdf(vec4 a) {
    vec4 t = 1.0 / (1.0 + 0.2316419 * abs(a));
    vec4 tail = t * (0.127414796 + t * (-0.142248368 + t * (0.710706871 + t * (-0.726576014 + t * 0.530702715))));
    tail *= exponential(-0.5 * a * a);
    return pick(lessThan(a, vec4(0.0)), tail, 1.0 - tail);
}

// sin() and cos() need only be right to 2^-11, and only within one turn. This takes whole quarter
// turns off in three exact pieces, and sums Taylor's series on the rest.
vec4 shifted_sine(vec4 a, int quarters) {
    vec4 turns = roundEven(a * 0.63661977);
    vec4 r = ((a - turns * 1.5703125) - turns * 4.837512969970703e-4) - turns * 7.549789954891882e-8;
    vec4 rr = r * r;
    vec4 odd = r * (1.0 + rr * (-1.0 / 6.0 + rr * (1.0 / 120.0 + rr * (-1.0 / 5040.0 + rr / 362880.0))));
    vec4 even = 1.0 + rr * (-0.5 + rr * (1.0 / 24.0 + rr * (-1.0 / 720.0 + rr / 40320.0)));
    ivec4 quadrant = ivec4(turns) + quarters;
    vec4 value = where(quadrant & 1, even, odd);
    return clip(where(quadrant & 2, -value, value), vec4(-1.0), vec4(1.0));
}
vec4 sine(vec4 a) { return shifted_sine(a, 0); }
vec4 cosine(vec4 a) { return shifted_sine(a, 1); }
// atan(y, x) is undefined at the origin, and its precision is open.
vec4 angle_of(vec4 y, vec4 x) {
    vec4 low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
    vec4 ratio = pick(equal(low, high), sign(high), low / high);
    bvec4 steep = greaterThan(ratio, vec4(0.41421356));
    vec4 z = pick(steep, (ratio - 1.0) / (ratio + 1.0), ratio), zz = z * z;
    vec4 angle = z * (1.0 - zz * (1.0 / 3.0 - zz * (0.2 - zz * (1.0 / 7.0 - zz * (1.0 / 9.0 - zz * (1.0 / 11.0 - zz / 13.0))))));
    angle += vec4(steep) * 0.78539816;
    angle = pick(greaterThan(abs(y), abs(x)), 1.57079633 - angle, angle);
    angle = pick(lessThan(floatBitsToInt(x), ivec4(0)), 3.14159265 - angle, angle);
    return keep_nan(x, keep_nan(y, with_sign_of(y, angle)));
}

vec4 round_half_even(vec4 a) { return roundEven(a); }
ivec4 float_to_bits(vec4 a) { return floatBitsToInt(a); }
vec4 float_from_bits(ivec4 a) { return intBitsToFloat(a); }
