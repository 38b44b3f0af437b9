{# Multiplies 8-bit operands that lie four to a word. #}
// LLVM turns exactly this form into one instruction, if it cannot see how the words were made.
int add_dot(int sum, int a, int b) {
{% for field in range(4) %}
    sum += int(bitfieldExtract({{ Bytes }}(a), {{ 8 * field }}, 8) * bitfieldExtract({{ Bytes }}(b), {{ 8 * field }}, 8));
{% endfor %}
    return sum;
}

// Returns `word` while any steps are left. LLVM would unpack a word that is the same in every
// step once, before the loop, and then not find the dot product.
int anew_in_each_step(int word, int steps_left) { return steps_left > 0 ? word : 0; }

ivec4 add_dot(ivec4 sums, ivec4 a, ivec4 b) {
    return ivec4(add_dot(sums.x, a.x, b.x), add_dot(sums.y, a.y, b.y), add_dot(sums.z, a.z, b.z), add_dot(sums.w, a.w, b.w));
}
