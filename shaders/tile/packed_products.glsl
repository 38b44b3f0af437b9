{# Multiplies a staged GEMM's 8-bit operands, which stay four to a word and keep their zero points.
   Σ(x - a)(w - b) is Σxw - Σxb - aΣ(w - b), and the host has computed the last term. #}
{% set Bytes = "int" if weights.encoding == "signed" else "uint" %}
#define Input int
#define Item ivec4
const int ITEM_TEXELS = 1;

Input input_at(int pixel, int step) {
    ivec4 x = source_at(places[pixel], step);
    int word = bitfieldInsert(x.x, x.y, 8, 8) & 0xFFFF | bitfieldInsert(x.z, x.w, 8, 8) << 16;
    return are_inside[pixel] ? word : (ZERO_POINT & 0xFF) * 0x01010101;
}

Item item_at(int tap_start, int step, int slice) { return load_word(tap_start, step, slice); }

void store_item(int index, Item w) { store_shared(index, w); }

// LLVM turns exactly this form into one instruction, if it cannot see how the words were made.
int add_dot(int sum, int a, int b) {
{% for field in range(4) %}
    sum += int(bitfieldExtract({{ Bytes }}(a), {{ 8 * field }}, 8) * bitfieldExtract({{ Bytes }}(b), {{ 8 * field }}, 8));
{% endfor %}
    return sum;
}

// These hold the sum of x times b for each pixel.
int input_terms[TILE_PIXELS] = int[]({{ ([0] * tile.pixels) | join(", ") }});

void add_products(Input x[TILE_PIXELS], int first_texel) {
    ivec4 w;
{% for s in range(tile.slices) %}
    w = shared_ivec4(first_texel + {{ s }});
{% for p in range(tile.pixels) %}
{% for lane in "xyzw" %}
    sums[{{ s * tile.pixels + p }}].{{ lane }} = add_dot(sums[{{ s * tile.pixels + p }}].{{ lane }}, x[{{ p }}], w.{{ lane }});
{% endfor %}
{% endfor %}
{% endfor %}
{% for p in range(tile.pixels) if has_weights_zero_point %}
    input_terms[{{ p }}] = add_dot(input_terms[{{ p }}], x[{{ p }}], WEIGHTS_ZERO_POINTS);
{% endfor %}
}

// Of the threads and the parts that share a sum, only the first takes the host's term.
void remove_zero_points(int group, int first_slice, bool is_first) {
    ivec4 term;
{% for s in range(tile.slices) %}
    term = load_weights_terms(group, min(first_slice + {{ s }}, LAST_WEIGHTS_SLICE));
    if (!is_first) term = ivec4(0);
{% for p in range(tile.pixels) %}
    sums[{{ s * tile.pixels + p }}] -= term + input_terms[{{ p }}];
{% endfor %}
{% endfor %}
}
