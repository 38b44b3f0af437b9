{# Complex numbers. #}
complex4 complex_of(vec4 real, vec4 imaginary) { return complex4(real, imaginary); }
vec4 real_part(complex4 a) { return a.real; }
vec4 imaginary_part(complex4 a) { return a.imaginary; }

complex4 splat(vec2 parts) { return complex4(parts.xxxx, parts.yyyy); }
complex4 pick(bvec4 first, complex4 a, complex4 b) { return complex4(pick(first, a.real, b.real), pick(first, a.imaginary, b.imaginary)); }
complex4 spread(complex4 a, int lane) { return complex4(spread(a.real, lane), spread(a.imaginary, lane)); }
complex4 interleave(complex4 a, complex4 b, complex4 c, complex4 d) {
    return complex4(interleave(a.real, b.real, c.real, d.real), interleave(a.imaginary, b.imaginary, c.imaginary, d.imaginary));
}
complex4 where(ivec4 condition, complex4 a, complex4 b) { return pick(bvec4(condition), a, b); }
complex4 bit_or(complex4 a, complex4 b) { return complex4(bit_or(a.real, b.real), bit_or(a.imaginary, b.imaginary)); }

complex4 add(complex4 a, complex4 b) { return complex4(a.real + b.real, a.imaginary + b.imaginary); }
complex4 subtract(complex4 a, complex4 b) { return complex4(subtract(a.real, b.real), subtract(a.imaginary, b.imaginary)); }
complex4 multiply(complex4 a, complex4 b) {
    return complex4(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real);
}
complex4 conjugate(complex4 a) { return complex4(a.real, -a.imaginary); }
complex4 times_i(complex4 a) { return complex4(-a.imaginary, a.real); }
