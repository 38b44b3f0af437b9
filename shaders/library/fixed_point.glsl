{# Fixed-point arithmetic. Every rounding here must match TFLite's reference kernels. #}
// Returns a * b / 2^31, with halves rounded up. Callers never pass -2^31 twice, which would saturate.
// Mobile GPUs emulate imulExtended at twice the cost of these four 16-bit products.
ivec4 high_multiply(ivec4 a, ivec4 b) {
    ivec4 a_high = a >> 16, a_low = a & 0xFFFF, b_high = b >> 16, b_low = b & 0xFFFF;
    ivec4 first = a_high * b_low + ivec4(uvec4(a_low) * uvec4(b_low) >> 16);
    ivec4 second = a_low * b_high + (first & 0x7FFF) + 0x4000;
    return (a_high * b_high << 1) + (first >> 15) + (second >> 15);
}
// Returns a / 2^count for a count of 0 to 31, with halves rounded away from zero.
ivec4 rounding_shift(ivec4 a, ivec4 count) {
    ivec4 mask = (ivec4(1) << count) - 1;
    return (a >> count) + is_less((mask >> 1) - (a >> 31), a & mask);
}
// Returns a * multiplier * 2^(shift - 31), rounded after the product and again after the shift.
ivec4 rescale(ivec4 a, ivec4 multiplier, ivec4 shift) {
    return rounding_shift(high_multiply(a << max(shift, 0), multiplier), max(-shift, 0));
}
// This equals `rescale`, for GPUs that multiply 32 bits by 32 into 64 quickly.
ivec4 rescale_wide(ivec4 a, ivec4 multiplier, ivec4 shift) {
    ivec4 high, low;
    imulExtended(a << max(shift, 0), multiplier, high, low);
    return rounding_shift((high << 1) + ivec4(((uvec4(low) >> 30) + 1u) >> 1), max(-shift, 0));
}
// This equals `rescale` for |a| < 2^29 and a shift of -30 to 0. The high word of 4a * multiplier has
// one bit more than the rounded product, so one addition does both roundings.
ivec4 rescale_small(ivec4 a, ivec4 multiplier, ivec4 shift) {
    ivec4 high, low, count = -shift;
    imulExtended(a << 2, multiplier, high, low);
    return (high + (((ivec4(1) << count) + (high >> 31)) | 1)) >> (count + 1);
}
// Both of these equal `rescale` + offset for a positive product, and are at most `offset` otherwise,
// so a ReLU hides the difference. They need |a| < 2^29, |offset| < 256 and a shift of -21 to 0.
ivec4 rescale_positive(ivec4 a, ivec4 multiplier, ivec4 shift, ivec4 offset) {
    return (high_multiply(a, multiplier) + (((2 * offset + 1) << -shift) >> 1)) >> -shift;
}
// This is `rescale_positive` for GPUs that multiply 32 bits by 32 into 64 quickly.
ivec4 rescale_positive_wide(ivec4 a, ivec4 multiplier, ivec4 shift, ivec4 offset) {
    ivec4 high, low;
    imulExtended(a << 2, multiplier, high, low);
    return (high + (((2 * offset + 1) << -shift) | 1)) >> (1 - shift);
}
// Returns round(size * factor) as doubles compute it, for factor = mantissa * 2^(exponent - 64).
// Adding half of a double's last place makes a product just under a tie round as its double does.
ivec4 round_double_product(uvec4 size, long4 mantissa, ivec4 exponent) {
    ivec4 headroom = 31 - max(findMSB(size), 0);
    uvec4 top, middle, carried, bottom;
    umulExtended(size << headroom, uvec4(mantissa.high), top, middle);
    umulExtended(size << headroom, mantissa.low, carried, bottom);
    long4 product = add(long4(middle, ivec4(top)), long4(carried, ivec4(0)));
    product = add(product, long4(uvec4(512) << (uvec4(product.high) >> 31), ivec4(0)));
    ivec4 drop = headroom - exponent - 1;
    uvec4 halves = uvec4(product.high) >> clamp(drop, 0, 31);
    // From 2^29 on, every result saturates its 8 or 16 bits anyway.
    return pick(greaterThan(drop, ivec4(31)), ivec4(0), ivec4((min(halves, 1u << 30) + 1u) >> 1));
}
ivec4 rescale_as_double(ivec4 a, long4 mantissa, ivec4 exponent) {
    return sign(a) * round_double_product(uvec4(abs(a)), mantissa, exponent);
}
ivec4 rescale_as_double(long4 a, long4 mantissa, ivec4 exponent) {
    long4 size = magnitude_of(a);
    ivec4 excess = findMSB(size.high) + 1;
    ivec4 rounded = round_double_product(shift_right(size, to_long(excess)).low, mantissa, exponent + excess);
    return pick(lessThan(a.high, ivec4(0)), -rounded, rounded);
}
