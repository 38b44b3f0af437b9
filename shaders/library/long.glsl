{# 64-bit signed integers, as two 32-bit words. #}
long4 splat(uvec2 words) { return long4(uvec4(words.x), ivec4(int(words.y))); }
long4 pick(bvec4 first, long4 a, long4 b) { return long4(pick(first, a.low, b.low), pick(first, a.high, b.high)); }
long4 spread(long4 a, int lane) { return long4(spread(a.low, lane), spread(a.high, lane)); }
long4 interleave(long4 a, long4 b, long4 c, long4 d) {
    return long4(interleave(a.low, b.low, c.low, d.low), interleave(a.high, b.high, c.high, d.high));
}
long4 where(ivec4 condition, long4 a, long4 b) { return pick(bvec4(condition), a, b); }

long4 add(long4 a, long4 b) {
    uvec4 low = a.low + b.low;
    return long4(low, a.high + b.high + ivec4(lessThan(low, a.low)));
}
long4 subtract(long4 a, long4 b) { return long4(a.low - b.low, a.high - b.high - ivec4(lessThan(a.low, b.low))); }
long4 negate(long4 a) { return long4(-a.low, -a.high - ivec4(notEqual(a.low, uvec4(0)))); }
long4 multiply(long4 a, long4 b) {
    uvec4 high, low;
    umulExtended(a.low, b.low, high, low);
    return long4(low, ivec4(high) + a.high * ivec4(b.low) + ivec4(a.low) * b.high);
}
long4 magnitude_of(long4 a) { return pick(lessThan(a.high, ivec4(0)), negate(a), a); }

ivec4 is_equal(long4 a, long4 b) { return is_equal(a.low, b.low) & is_equal(a.high, b.high); }
ivec4 is_unequal(long4 a, long4 b) { return 1 - is_equal(a, b); }
ivec4 is_less(long4 a, long4 b) { return is_less(a.high, b.high) | is_equal(a.high, b.high) & is_less(a.low, b.low); }
ivec4 is_at_most(long4 a, long4 b) { return 1 - is_less(b, a); }
long4 minimum(long4 a, long4 b) { return where(is_less(a, b), a, b); }
long4 maximum(long4 a, long4 b) { return where(is_less(a, b), b, a); }
long4 clip(long4 a, long4 low, long4 high) { return minimum(maximum(a, low), high); }

long4 bit_and(long4 a, long4 b) { return long4(a.low & b.low, a.high & b.high); }
long4 bit_or(long4 a, long4 b) { return long4(a.low | b.low, a.high | b.high); }
long4 shift_right(long4 a, long4 count) {
    uvec4 bits = count.low & 31u;
    ivec4 high = a.high >> bits;
    uvec4 low = (a.low >> bits) | ((uvec4(a.high) << 1) << (31u - bits));
    return pick(lessThan(count.low, uvec4(32)), long4(low, high), long4(uvec4(high), a.high >> 31));
}
long4 shift_left(long4 a, long4 count) {
    uvec4 bits = count.low & 31u;
    uvec4 low = a.low << bits;
    ivec4 high = (a.high << bits) | ivec4((a.low >> 1) >> (31u - bits));
    return pick(lessThan(count.low, uvec4(32)), long4(low, high), long4(uvec4(0), ivec4(low)));
}
ivec4 leading_zeros(long4 a) { return leading_zeros(a.high) + is_equal(a.high, ivec4(0)) * leading_zeros(ivec4(a.low)); }
long4 full_product(ivec4 a, ivec4 b) {
    ivec4 high, low;
    imulExtended(a, b, high, low);
    return long4(uvec4(low), high);
}
// Returns a * b / 2^32, for unsigned numbers.
long4 upper_product(long4 a, uvec4 b) {
    uvec4 top, middle, carried, bottom;
    umulExtended(uvec4(a.high), b, top, middle);
    umulExtended(a.low, b, carried, bottom);
    return add(long4(middle, ivec4(top)), long4(carried, ivec4(0)));
}

// Divides the magnitudes by long division, a bit at a time.
long4 divide(long4 a, long4 b) {
    long4 bits = magnitude_of(a);
    long4 divisor = magnitude_of(b);
    long4 rest = long4(uvec4(0), ivec4(0));
    for (int count = 0; count < 64; ++count) {
        rest = add(rest, rest);
        rest.low |= uvec4(bits.high) >> 31;
        bits = add(bits, bits);
        long4 reduced = subtract(rest, divisor);
        bvec4 fits = greaterThanEqual(reduced.high, ivec4(0));
        rest = pick(fits, reduced, rest);
        bits.low |= uvec4(fits);
    }
    return pick(lessThan(a.high ^ b.high, ivec4(0)), negate(bits), bits);
}
long4 remainder(long4 a, long4 b) { return subtract(a, multiply(divide(a, b), b)); }

ivec4 to_int(long4 a) { return ivec4(a.low); }
uvec4 to_uint(long4 a) { return a.low; }
long4 to_long(ivec4 a) { return long4(uvec4(a), a >> 31); }
long4 to_long(uvec4 a) { return long4(a, ivec4(0)); }
long4 to_long(vec4 a) {
    vec4 high = floor(abs(a) * 2.3283064365386963e-10);
    long4 size = long4(uvec4(abs(a) - high * 4294967296.0), ivec4(high));
    return pick(lessThan(a, vec4(0.0)), negate(size), size);
}
// Returns the nearest float, with ties to even. GLSL does not specify how vec4() rounds.
vec4 to_float(long4 a) {
    long4 size = magnitude_of(a);
    ivec4 zeros = leading_zeros(size);
    size = shift_left(size, to_long(zeros));
    uvec4 top = uvec4(size.high) | uvec4(notEqual(size.low, uvec4(0)));
    ivec4 mantissa = ivec4((top >> 8) + (((top & 0xFFu) + 0x7Fu + ((top >> 8) & 1u)) >> 8));
    ivec4 bits = (((189 - zeros) << 23) + mantissa) | ((a.high >> 31) << 31);
    return intBitsToFloat(pick(equal(zeros, ivec4(64)), ivec4(0), bits));
}
// Converting a negative float to uint directly is undefined.
uvec4 to_uint(vec4 a) { return to_long(a).low; }
