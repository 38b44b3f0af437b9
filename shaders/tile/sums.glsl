{# Declares a tile's sums. Every loop over a tile is unrolled in its template, so that each index is a
   constant and the arrays stay in registers. #}
const int TILE_PIXELS = {{ tile.pixels }}, TILE_SLICES = {{ tile.slices }}, SPLIT_K = {{ split_k }};

{{ Sum }} sums[TILE_SLICES * TILE_PIXELS];

// A thread fetches the inputs of these pixels of its tile. Unless they are staged, that is all.
const int OWN_PIXELS = {{ own_pixels }};
int first_own_pixel() { return OWN_PIXELS == TILE_PIXELS ? 0 : int(gl_LocalInvocationID.y * uint(OWN_PIXELS) % uint(TILE_PIXELS)); }
// These hold each own pixel's row of the source for the present tap, and whether it is not padding.
source_place places[OWN_PIXELS];
bool are_inside[OWN_PIXELS];

void clear_sums() {
{% for index in range(tile.slices * tile.pixels) %}
    sums[{{ index }}] = {{ Sum }}(0);
{% endfor %}
}
