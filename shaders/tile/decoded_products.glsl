{# Multiplies a staged GEMM's operands, each of which was decoded by the thread that fetched it. #}
{% set sums = "sums" if Sum == W else "float_sums" %}
#define Input {{ W }}
const int ITEM_TEXELS = 4;

// Operands are decoded only when they are stored, so that no fetch waits for an earlier one.
struct Item { PackedWeights stored; int step; };

{% if has_zero_point %}
struct FetchedInput { Stored value; bool is_inside; };

FetchedInput input_at(int pixel, int step) { return FetchedInput(source_at(places[pixel], step), are_inside[pixel]); }
Input to_staged(FetchedInput fetched) { return decode_input(fetched.value, fetched.is_inside || !HAS_WINDOW); }
{% else %}
#define FetchedInput Input

FetchedInput input_at(int pixel, int step) { return input_slice(places[pixel], step, are_inside[pixel]); }
Input to_staged(FetchedInput fetched) { return fetched; }
{% endif %}

Item item_at(int tap_start, int step, int slice) { return Item(packed_weights_at(tap_start, step, slice), step); }

void store_item(int index, Item item) {
    Weights w = unpack_weights(item.stored, item.step);
{% for depth in range(weights.step_depth) %}
    store_shared(index + {{ depth }}, w.at_depth[{{ depth }}]{{ " * w.scale" if weights.has_block_scales }});
{% endfor %}
}

{% if Sum != W %}
// Floats multiply faster than integers, but hold only a short sum exactly.
vec4 float_sums[TILE_SLICES * TILE_PIXELS] = vec4[]({{ (["vec4(0)"] * (tile.slices * tile.pixels)) | join(", ") }});

void move_to_integers() {
{% for index in range(tile.slices * tile.pixels) %}
    sums[{{ index }}] += ivec4(float_sums[{{ index }}]);
    float_sums[{{ index }}] = vec4(0);
{% endfor %}
}

{% endif %}
void add_products(Input x[TILE_PIXELS], int first_texel, int steps_left) {
    {{ W }} w;
{% for s in range(tile.slices) %}
{% for depth in range(weights.step_depth) %}
    w = shared_{{ W }}(first_texel + {{ 4 * s + depth }});
{% for p in range(tile.pixels) %}
    {{ sums }}[{{ s * tile.pixels + p }}] += w * x[{{ p }}][{{ depth }}];
{% endfor %}
{% endfor %}
{% endfor %}
}
