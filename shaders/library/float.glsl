{# Float functions, with C's results wherever GLSL leaves them undefined. #}
vec4 infinity() { return uintBitsToFloat(uvec4(0x7F800000u)); }
vec4 not_a_number() { return uintBitsToFloat(uvec4(0x7FC00000u)); }
// This tests the bits, because a compiler may assume that there are no NaNs and drop isnan().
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
    vec4 rounded = pick(lessThan(size, vec4(6.103515625e-5)), roundEven(size * 16777216.0) * 5.9604644775390625e-8, normal);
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

// A NaN in `b` is ignored, so reductions pass over NaNs as TFLite's do.
vec4 minimum(vec4 a, vec4 b) { return pick(nan_lanes(b), a, min(a, b)); }
vec4 maximum(vec4 a, vec4 b) { return pick(nan_lanes(b), a, max(a, b)); }
// C's `a > b ? a : b` and `a < b ? a : b`. They select bits, because a compiler would turn
// a selection of floats into max() or min(), and those drop a NaN.
vec4 first_if(bvec4 wins, vec4 a, vec4 b) {
    return intBitsToFloat(where(ivec4(wins) & ~(is_nan(a) | is_nan(b)), floatBitsToInt(a), floatBitsToInt(b)));
}
vec4 first_if_greater(vec4 a, vec4 b) { return first_if(greaterThan(a, b), a, b); }
vec4 first_if_less(vec4 a, vec4 b) { return first_if(lessThan(a, b), a, b); }
vec4 clip(vec4 a, vec4 low, vec4 high) { return keep_nan(a, min(max(a, low), high)); }
vec4 leak(vec4 a, vec4 slope) { return pick(lessThan(a, vec4(0.0)), a * slope, a); }
// round() may round halves in either direction.
vec4 round_half_away(vec4 a) {
    vec4 whole = trunc(a);
    return whole + sign(a) * step(0.5, abs(a - whole));
}

vec4 divide(vec4 a, vec4 b) { return a / b; }
uvec4 mantissa_of(vec4 a) { return floatBitsToUint(a) & 0x7FFFFFu | 0x800000u; }
ivec4 exponent_of(vec4 a) { return (floatBitsToInt(a) >> 23) & 0xFF; }
ivec4 is_normal_exponent(ivec4 exponent) { return ivec4(lessThan(uvec4(exponent - 1), uvec4(254))); }
// Returns the correctly rounded quotient. `/` may be 2.5 ulp off, and a floor after it a whole 1.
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
    vec4 signs = intBitsToFloat(floatBitsToInt(a) ^ floatBitsToInt(b));
    return where(normal, with_sign_of(signs, exact), a / b);
}
// Computes C's fmod exactly. The mantissas are reduced eight bits at a time.
vec4 remainder(vec4 a, vec4 b) {
    ivec4 gap = max(exponent_of(a) - exponent_of(b), 0);
    uvec4 rest = mantissa_of(a) % mantissa_of(b);
    while (any(greaterThan(gap, ivec4(0)))) {
        rest = (rest << min(gap, 8)) % mantissa_of(b);
        gap -= min(gap, 8);
    }
    vec4 size = vec4(rest) * 1.1920928955078125e-7 * intBitsToFloat(exponent_of(b) << 23);
    vec4 result = pick(lessThan(abs(a), abs(b)), a, with_sign_of(a, size));
    return where(is_equal(b, vec4(0.0)) | is_nan(b) | is_equal(exponent_of(a), ivec4(255)), not_a_number(), result);
}

// The result is correctly rounded, because the exact remainder corrects the estimate.
vec4 square_root(vec4 a) {
    ivec4 square = ivec4(mantissa_of(a)) << (~exponent_of(a) & 1);
    ivec4 root = ivec4(sqrt(vec4(square) * 8388608.0));
    root += ivec4(roundEven(vec4((square << 23) - root * root) / vec4(2 * root)));
    ivec4 rest = (square << 23) - root * root;
    root += is_less(root, rest) - is_at_most(rest, -root);
    vec4 exact = intBitsToFloat((((exponent_of(a) + 125) >> 1) << 23) + root);
    vec4 value = where(is_normal_exponent(exponent_of(a)), exact, sqrt(a));
    return keep_nan(a, pick(lessThan(a, vec4(0.0)), not_a_number(), value));
}
// The result is rounded twice, as in TFLite.
vec4 inverse_root(vec4 a) {
    return pick(equal(a, vec4(0.0)), with_sign_of(a, infinity()), divide_exactly(vec4(1.0), square_root(a)));
}
// Returns the length of (x, y), even where x * x or y * y would overflow.
vec4 hypotenuse(vec4 x, vec4 y) {
    ivec4 exponent = clamp(max(exponent_of(x), exponent_of(y)), 2, 252);
    vec4 shrink = intBitsToFloat((254 - exponent) << 23);
    vec4 across = x * shrink, up = y * shrink;
    vec4 size = square_root(across * across + up * up) * intBitsToFloat(exponent << 23);
    return where(is_equal(abs(x), infinity()) | is_equal(abs(y), infinity()), infinity(), size);
}

// The next three functions are fast, but a few ulp off. They serve softmax and the activations.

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
vec4 with_edges_of_logarithm(vec4 a, vec4 value) {
    value = pick(equal(a, vec4(0.0)), -infinity(), pick(equal(a, infinity()), a, value));
    return keep_nan(a, pick(lessThan(a, vec4(0.0)), not_a_number(), value));
}
vec4 logarithm(vec4 a) {
    // Near 1, log() only promises an absolute error.
    vec4 z = (a - 1.0) / (a + 1.0);
    vec4 series = 2.0 * z * (1.0 + z * z * (1.0 / 3.0 + z * z * (0.2 + z * z / 7.0)));
    return with_edges_of_logarithm(a, pick(lessThan(abs(a - 1.0), vec4(0.25)), series, log(a)));
}

// A result that a float can hold must come out exactly, or a FLOOR or CAST after it is off by
// one. So the next functions work in 64-bit fixed point, with 55 fraction bits, and round once.

long4 whole_logs_of_two(ivec4 count) { return multiply(to_long(count), long4(uvec4(0xFBE8E7BDu), ivec4(0x58B90B))); }
// ln |a| = exponent * ln 2 + 2 atanh(z), where z = (m - 1) / (m + 1) for a mantissa m near 1.
long4 fixed_logarithm(vec4 a) {
    ivec4 halved = ivec4(greaterThan(mantissa_of(a), uvec4(0xB504F3)));
    ivec4 mantissa = ivec4(mantissa_of(a)) << (1 - halved);
    ivec4 dividend = abs(mantissa - 0x1000000), divisor = mantissa + 0x1000000;
    ivec4 leading = ivec4(roundEven(vec4(dividend) / vec4(divisor) * 67108864.0));
    vec4 trailing = vec4((dividend << 26) - leading * divisor) / vec4(divisor);
    long4 z = add(long4(uvec4(0), leading << 6), to_long(trailing * 274877906944.0));  // times 2^64
    uvec4 square, excess, dropped, short_z = shift_right(z, to_long(ivec4(30))).low;
    umulExtended(short_z, short_z, square, dropped);  // times 2^36
    vec4 zz = vec4(square) * 1.4551915228366852e-11;
    vec4 tail = zz * (0.2 + zz * (0.14285714 + zz * (0.11111111 + zz * (0.09090909 + zz * 0.07692308))));
    umulExtended(square, 0x55555555u + uvec4(tail * 4294967296.0), excess, dropped);
    z = shift_right(add(z, shift_right(upper_product(z, excess), to_long(ivec4(4)))), to_long(ivec4(8)));
    z = pick(lessThan(mantissa, ivec4(0x1000000)), negate(z), z);
    return add(whole_logs_of_two(exponent_of(a) - 127 + halved), z);
}
// exp(a) = 2^n * exp(r), with r in 32 bits for Taylor's series.
vec4 exponential_of_fixed(long4 a) {
    ivec4 doublings = ivec4(roundEven(vec4(a.high) * 1.7198265e-7));
    long4 rest = subtract(a, whole_logs_of_two(doublings));
    ivec4 r = ivec4(shift_right(rest, to_long(ivec4(23))).low);
    vec4 x = vec4(r) * 2.3283064365386963e-10;
    vec4 tail = x * (0.041666667 + x * (8.3333333e-3 + x * (1.3888889e-3 + x * (1.9841270e-4 + x * (2.4801587e-5 + x * 2.7557319e-6)))));
    long4 square = full_product(r, r);
    long4 higher = full_product(square.high, full_product(r, 0x2AAAAAAB + ivec4(tail * 4294967296.0)).high);
    higher = shift_right(add(shift_right(square, to_long(ivec4(1))), higher), to_long(ivec4(9)));
    vec4 near_one = to_float(add(add(long4(uvec4(0), ivec4(0x800000)), rest), higher));
    ivec4 exponent = exponent_of(near_one) - 55 + doublings;
    vec4 value = intBitsToFloat(exponent << 23 | floatBitsToInt(near_one) & 0x7FFFFF);
    return where(is_normal_exponent(exponent), value, pick(greaterThan(exponent, ivec4(0)), infinity(), vec4(0.0)));
}
vec4 exponential_exactly(vec4 a) { return keep_nan(a, exponential_of_fixed(to_long(clamp(a, -100.0, 100.0) * 36028797018963968.0))); }
vec4 logarithm_exactly(vec4 a) { return with_edges_of_logarithm(a, to_float(fixed_logarithm(a)) * 2.7755575615628914e-17); }
// Returns |base|^exponent, for a base that is neither zero nor infinite.
vec4 size_of_power(vec4 base, vec4 exponent) {
    long4 log_size = magnitude_of(fixed_logarithm(base));
    ivec4 headroom = leading_zeros(log_size) - 1;
    long4 product = upper_product(shift_left(log_size, to_long(headroom)), mantissa_of(exponent) << 8);
    ivec4 drop = headroom + 126 - exponent_of(exponent);
    product = shift_right(product, to_long(clamp(drop, 0, 63)));
    product.high = pick(lessThan(drop, ivec4(0)), ivec4(0x40000000), product.high);
    return exponential_of_fixed(where(is_less(abs(base), vec4(1.0)) ^ is_less(exponent, vec4(0.0)), negate(product), product));
}
// pow() is undefined for a base that is not positive.
vec4 power(vec4 base, vec4 exponent) {
    vec4 extreme = where(is_less(abs(base), vec4(1.0)) ^ is_less(exponent, vec4(0.0)), vec4(0.0), infinity());
    vec4 size = where(is_normal_exponent(exponent_of(base)), size_of_power(base, exponent), extreme);
    ivec4 is_one = is_equal(base, vec4(1.0)) | is_equal(exponent, vec4(0.0));
    size = pick(equal(abs(base), vec4(1.0)), vec4(1.0), size);
    vec4 value = pick(equal(fract(exponent * 0.5), vec4(0.5)), with_sign_of(base, size), size);
    ivec4 finite_negative = is_less(base, vec4(0.0)) & is_less(-infinity(), base);
    ivec4 undefined = is_nan(base) | is_nan(exponent) | finite_negative & is_unequal(floor(exponent), exponent);
    return where(is_one, vec4(1.0), where(undefined, not_a_number(), value));
}
vec4 cube_root(vec4 a) {
    long4 third = upper_product(magnitude_of(fixed_logarithm(a)), uvec4(0x55555555));
    third = add(third, to_long(third.high));
    vec4 size = exponential_of_fixed(pick(lessThan(abs(a), vec4(1.0)), negate(third), third));
    return where(is_normal_exponent(exponent_of(a)), with_sign_of(a, size), a);
}

// Subtracting the small tail from 1 makes the result saturate at exactly 1, however the GPU divides.
vec4 logistic(vec4 a) {
    vec4 decay = exponential(-abs(a));
    vec4 small = pick(equal(a, vec4(0.0)), vec4(0.5), decay / (1.0 + decay));
    return pick(lessThan(a, vec4(0.0)), small, 1.0 - small);
}
// tanh() overflows to NaN on Mali, from about 10.
vec4 hyperbolic_tangent(vec4 a) {
    vec4 shrunk = exponential_less_one(-2.0 * abs(a));
    return with_sign_of(a, pick(greaterThan(abs(a), vec4(7.9)), vec4(1.0), shrunk / (shrunk + 2.0)));
}
vec4 hard_swish(vec4 a) { return a * pick(lessThan(a, vec4(3.0)), max(a + 3.0, 0.0) * 0.16666667, vec4(1.0)); }
// The standard normal distribution function, by a Chebyshev fit of erfc (Numerical Recipes, 6.2)
// whose error is relative to the tail, however small that is.
vec4 normal_cdf(vec4 a) {
    vec4 t = 1.0 / (1.0 + 0.35355339 * abs(a));
    vec4 fit = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * fit))));
    vec4 tail = 0.5 * t * exponential(fit - 0.5 * a * a);
    return pick(lessThan(a, vec4(0.0)), tail, 1.0 - tail);
}

// Returns |a| in quarter turns, modulo 4, with 62 fraction bits: the mantissa times the 96 bits of
// 2 / pi that its exponent selects. Earlier bits would only add whole turns (Payne and Hanek).
long4 quarter_turns(vec4 a) {
    ivec4 first_bit = max(exponent_of(a) - 120, 0);
    uvec4 w0 = uvec4(0), w1 = uvec4(0xA2F9836Eu), w2 = uvec4(0x4E441529u), w3 = uvec4(0xFC2757D1u);
{% for word in ("0xF534DDC0u", "0xDB629599u", "0x3C439041u", "0xFE5163ABu") %}
    bvec4 past{{ loop.index }} = greaterThanEqual(first_bit, ivec4({{ 32 * loop.index }}));
    w0 = pick(past{{ loop.index }}, w1, w0), w1 = pick(past{{ loop.index }}, w2, w1);
    w2 = pick(past{{ loop.index }}, w3, w2), w3 = pick(past{{ loop.index }}, uvec4({{ word }}), w3);
{% endfor %}
    long4 bits = to_long(first_bit & 31);
    long4 lower = long4(uvec4(shift_left(long4(w3, ivec4(w2)), bits).high), shift_left(long4(w2, ivec4(w1)), bits).high);
    ivec4 upper = shift_left(long4(w1, ivec4(w0)), bits).high;
    return add(upper_product(lower, mantissa_of(a)), long4(uvec4(0), upper * ivec4(mantissa_of(a))));
}
// sin() and cos() need only be right to 2^-11, and only within one turn. This reduces |a| by
// whole quarter turns, however many, and sums Taylor's series on the rest.
vec4 shifted_sine(vec4 a, ivec4 quarters) {
    long4 turns = quarter_turns(a);
    bvec4 small = lessThan(abs(a), vec4(0.78));
    ivec4 whole = pick(small, ivec4(0), (turns.high + 0x20000000) >> 30);
    turns.high -= whole << 30;
    vec4 r = pick(small, abs(a), to_float(turns) * 3.4061215800865545e-19);
    vec4 rr = r * r;
    vec4 odd = r * (1.0 + rr * (-1.0 / 6.0 + rr * (1.0 / 120.0 + rr * (-1.0 / 5040.0 + rr / 362880.0))));
    vec4 even = 1.0 + rr * (-0.5 + rr * (1.0 / 24.0 + rr * (-1.0 / 720.0 + rr / 40320.0)));
    ivec4 quadrant = whole + quarters;
    vec4 value = where(quadrant & 1, even, odd);
    return pick(equal(exponent_of(a), ivec4(255)), not_a_number(), where(quadrant & 2, -value, value));
}
vec4 sine(vec4 a) { return shifted_sine(a, (floatBitsToInt(a) >> 31) & 2); }
vec4 cosine(vec4 a) { return shifted_sine(a, ivec4(1)); }
// atan(y, x) is undefined at the origin, and GLSL does not specify its precision.
vec4 angle_of(vec4 y, vec4 x) {
    vec4 low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
    vec4 ratio = pick(equal(low, high), sign(high), divide_exactly(low, high));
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
