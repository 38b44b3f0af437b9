{# Multiplies a staged GEMM's 8-bit operands, which stay four to a word and keep their zero points.
   Σ(x - a)(w - b) is Σxw - Σxb - aΣ(w - b), and the host has computed the last term. #}
{% include "dot_product.glsl" %}

#define Input int
#define FetchedInput int
#define Item ivec4
const int ITEM_TEXELS = 1;

FetchedInput input_at(int pixel, int step) {
    ivec4 x = source_at(places[pixel], step);
    int word = bitfieldInsert(x.x, x.y, 8, 8) & 0xFFFF | bitfieldInsert(x.z, x.w, 8, 8) << 16;
    return are_inside[pixel] ? word : (ZERO_POINT & 0xFF) * 0x01010101;
}

Input to_staged(FetchedInput word) { return word; }

Item item_at(int tap_start, int step, int slice) { return load_word(tap_start, step, slice); }

void store_item(int index, Item w) { store_shared(index, w); }

// These hold the sum of x times b for each pixel.
int input_terms[TILE_PIXELS] = int[]({{ ([0] * tile.pixels) | join(", ") }});

void add_products(Input x[TILE_PIXELS], int first_texel, int steps_left) {
    ivec4 w;
{% for s in range(tile.slices) %}
    w = shared_ivec4(first_texel + {{ s }});
{% for p in range(tile.pixels) %}
    sums[{{ s * tile.pixels + p }}] = add_dot(sums[{{ s * tile.pixels + p }}], ivec4(x[{{ p }}]), w);
{% endfor %}
{% endfor %}
{% for p in range(tile.pixels) if has_weights_zero_point %}
    input_terms[{{ p }}] = add_dot(input_terms[{{ p }}], x[{{ p }}], anew_in_each_step(WEIGHTS_ZERO_POINTS, steps_left));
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
