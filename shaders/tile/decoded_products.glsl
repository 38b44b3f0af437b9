{# Multiplies a staged GEMM's operands, each of which was decoded by the thread that fetched it. #}
{% set sums = "sums" if Sum == W else "float_sums" %}
#define Input {{ W }}
#define Item Weights
const int ITEM_TEXELS = 4;

Input input_at(int pixel, int step) { return input_slice(places[pixel], step, are_inside[pixel]); }

Item item_at(int tap_start, int step, int slice) { return weights_at(tap_start, step, slice); }

void store_item(int index, Item w) {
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
void add_products(Input x[TILE_PIXELS], int first_texel) {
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
