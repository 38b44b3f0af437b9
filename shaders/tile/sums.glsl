{# A tile's sums. Every loop over a tile is unrolled in its template, so that each index is a
   constant and the arrays stay in registers. #}
const int TILE_PIXELS = {{ tile.pixels }}, TILE_SLICES = {{ tile.slices }}, SPLIT_K = {{ split_k }};

{{ Sum }} sums[TILE_SLICES * TILE_PIXELS];
// For the present tap: each pixel's row of the source, and whether that is no padding.
source_place places[TILE_PIXELS];
bool are_inside[TILE_PIXELS];

void clear_sums() {
{% for index in range(tile.slices * tile.pixels) %}
    sums[{{ index }}] = {{ Sum }}(0);
{% endfor %}
}
