{# Types, index arithmetic, and the functions that are the same for float, int and uint vectors.
   Narrower integers and bool (0 or 1) compute as ivec4, and float16 as vec4. #}
struct long4 { uvec4 low; ivec4 high; };
struct complex4 { vec4 real; vec4 imaginary; };
// A division is done as a multiplication. kernels/codegen/parameters.py chooses the struct.
struct Divisor { int value; uint multiplier; int shift; };
struct SmallDivisor { int value; float inverse; };
struct KnownDivisor { int value; };

int quotient(int number, Divisor divisor) {
    uint high, low;
    umulExtended(uint(number), divisor.multiplier, high, low);
    return int((high + uint(number)) >> divisor.shift);
}
int quotient(int number, SmallDivisor divisor) { return int((float(number) + 0.5) * divisor.inverse); }
int quotient(int number, KnownDivisor divisor) { return int(uint(number) / uint(divisor.value)); }
// Returns the fastest-changing coordinate of a flat index, and divides the index by its size.
{% for D in ("Divisor", "SmallDivisor", "KnownDivisor") %}
int pop_coordinate(inout int index, {{ D }} size) {
    int rest = quotient(index, size);
    int coordinate = index - rest * size.value;
    index = rest;
    return coordinate;
}
{% endfor %}
// An axis of a strided view is (stride, low, high). Coordinates outside [low, high) are padding.
int step_along(ivec3 axis, int coordinate, inout bool inside) {
    inside = inside && coordinate >= axis.y && coordinate < axis.z;
    return coordinate * axis.x;
}
bvec4 lanes_below(int count) { return lessThan(ivec4(0, 1, 2, 3), ivec4(count)); }

vec4 splat(float value) { return vec4(value); }
ivec4 splat(int value) { return ivec4(value); }
uvec4 splat(uint value) { return uvec4(value); }
{% for T in ("vec4", "ivec4", "uvec4") %}
{{ T }} pick(bvec4 first, {{ T }} a, {{ T }} b) {
    return {{ T }}(first.x ? a.x : b.x, first.y ? a.y : b.y, first.z ? a.z : b.z, first.w ? a.w : b.w);
}
{{ T }} spread({{ T }} a, int lane) { return {{ T }}(lane < 2 ? (lane == 0 ? a.x : a.y) : (lane == 2 ? a.z : a.w)); }
{{ T }} interleave({{ T }} a, {{ T }} b, {{ T }} c, {{ T }} d) { return {{ T }}(a.x, b.y, c.z, d.w); }
{{ T }} where(ivec4 condition, {{ T }} a, {{ T }} b) { return pick(bvec4(condition), a, b); }
{{ T }} add({{ T }} a, {{ T }} b) { return a + b; }
{{ T }} multiply({{ T }} a, {{ T }} b) { return a * b; }
{% if T == "vec4" %}
// This flips the sign bit, or a compiler would fold a - a to 0.
// The converter spells "is finite" as a - a == 0.
vec4 negate(vec4 a) { return uintBitsToFloat(floatBitsToUint(a) ^ 0x80000000u); }
{% else %}
{{ T }} negate({{ T }} a) { return -a; }
{% endif %}
{{ T }} subtract({{ T }} a, {{ T }} b) { return a + negate(b); }
ivec4 is_equal({{ T }} a, {{ T }} b) { return ivec4(equal(a, b)); }
ivec4 is_unequal({{ T }} a, {{ T }} b) { return ivec4(notEqual(a, b)); }
ivec4 is_less({{ T }} a, {{ T }} b) { return ivec4(lessThan(a, b)); }
ivec4 is_at_most({{ T }} a, {{ T }} b) { return ivec4(lessThanEqual(a, b)); }
vec4 to_float({{ T }} a) { return vec4(a); }
ivec4 to_int({{ T }} a) { return ivec4(a); }
{% endfor %}
