"""Makes llvmpipe as inexact as OpenGL ES 3.1 allows, by rewriting each shader's source.

A division becomes a multiplication by a reciprocal. That reciprocal and each built-in function are
off by about the error that section 4.7.1 of the shading language's specification allows. The
argument's bits decide the error's sign. TEST_ROUGH=1 runs every test this way.
"""

import re

from support.gl import rewriting_shaders

# Adding 1 to a float's bits moves it by one ULP. llvmpipe's own error makes up the rest.
_FOR_EACH_FLOAT_TYPE = """
highp T rough_side(highp T a) { return T(I((floatBitsToUint(a) * 0x9E3779B1u) >> 31) * 2 - 1); }
highp T rough_off(highp T value, highp T units) {
    highp I bits = floatBitsToInt(value), exponent = (bits >> 23) & 0xFF;
    highp I is_ordinary = clamp(exponent - 1, 0, 1) * clamp(254 - exponent, 0, 1);
    return intBitsToFloat(bits + I(units) * is_ordinary);
}
highp T rough_factor(highp T b) { return rough_off(1.0 / b, rough_side(b)); }
float rough_divisor(highp T b) { return 1.0; }
int rough_factor(highp I b) { return 1; }
uint rough_factor(highp U b) { return 1u; }
highp I rough_divisor(highp I b) { return b; }
highp U rough_divisor(highp U b) { return b; }
highp T rough_inversesqrt(highp T a) { return rough_off(inversesqrt(a), rough_side(a)); }
highp T rough_sqrt(highp T a) { return rough_off(sqrt(a), 4.0 * rough_side(a)); }
highp T rough_exp(highp T a) { return rough_off(exp(a), (2.0 + abs(a)) * rough_side(a)); }
highp T rough_exp2(highp T a) { return rough_off(exp2(a), (2.0 + abs(a)) * rough_side(a)); }
highp T rough_at_one(highp T a) { return step(0.5, a) * step(a, T(2)) * rough_side(a) * 3e-7; }
highp T rough_log(highp T a) { return rough_off(log(a), 2.0 * rough_side(a)) + rough_at_one(a); }
highp T rough_log2(highp T a) { return rough_off(log2(a), 2.0 * rough_side(a)) + rough_at_one(a); }
highp T rough_sin(highp T a) { return sin(a) + rough_side(a) * 4.8e-4; }
highp T rough_cos(highp T a) { return cos(a) + rough_side(a) * 4.8e-4; }
"""
_TYPES = [{"T": "float", "I": "int", "U": "uint"}]
_TYPES += [{"T": f"vec{n}", "I": f"ivec{n}", "U": f"uvec{n}"} for n in (2, 3, 4)]
_PRELUDE = "precision highp float;\nprecision highp int;\n" + "".join(
    re.sub(r"\b[TIU]\b", lambda match, names=names: names[match[0]], _FOR_EACH_FLOAT_TYPE)
    for names in _TYPES
)
_BUILT_IN = re.compile(r"\b(inversesqrt|sqrt|exp2?|log2?|sin|cos)\(")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_PREAMBLE = re.compile(r"(\s*#(version|extension).*\n)+")


def _operand_end(source, start):
    depth = 0
    for position in range(start + 1, len(source)):
        depth += (source[position - 1] in "([") - (source[position - 1] in ")]")
        if not depth and not re.match(r"[\w.(\[]", source[position]):
            return position
    raise ValueError(source[start:])


def _by_reciprocals(source):
    """Rewrites `a / b` as `a * rough_factor(b) / rough_divisor(b)`, which is exact for integers."""
    source = re.sub(r"([\w.\[\]]+) /= ([^;]+);", r"\1 = \1 / (\2);", source)
    for slash in reversed(list(re.finditer(r"/ *", source))):
        end = _operand_end(source, slash.end())
        divisor = source[slash.end() : end]
        # Compilers fold a literal's reciprocal themselves, and round it correctly.
        if re.fullmatch(r"\d+\.\d*", divisor):
            source = f"{source[: slash.start()]}* {1 / float(divisor)!r}{source[end:]}"
        elif not re.fullmatch(r"\d+u?", divisor):
            product = f"* rough_factor({divisor}) / rough_divisor({divisor})"
            source = source[: slash.start()] + product + source[end:]
    return source


def roughened(source):
    if _PRELUDE in source:  # `rough_gpu` may be nested
        return source
    source = _COMMENT.sub("", source)
    start = _PREAMBLE.match(source).end()
    body = _BUILT_IN.sub(r"rough_\1(", _by_reciprocals(source[start:]))
    return source[:start] + (_PRELUDE if "rough_" in body else "") + body


def rough_gpu():
    """Returns a context manager, within which new shaders are rough."""
    return rewriting_shaders(roughened)
