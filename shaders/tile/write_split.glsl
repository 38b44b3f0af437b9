{# The threads that share a tile add up their sums in shared memory, and each writes a few. #}
const int GROUP_TILES = int(gl_WorkGroupSize.x * gl_WorkGroupSize.y), GROUP_THREADS = GROUP_TILES * SPLIT_K;
const int TILE_TEXELS = TILE_SLICES * TILE_PIXELS, OWN_TEXELS = (TILE_TEXELS + SPLIT_K - 1) / {{ split_k }};

void write_tile(int first_row, int first_pixel, int first_slice) {
    int own = int(gl_LocalInvocationIndex), thread = int(gl_LocalInvocationID.z);
{% if staging %}
    synchronize();  // Other threads may still be reading the staged weights.
{% endif %}
{% for index in range(tile.slices * tile.pixels) %}
    store_shared({{ index }} * GROUP_THREADS + own, {{ T }}(sums[{{ index }}]));
{% endfor %}
    synchronize();
    for (int count = 0; count < OWN_TEXELS; ++count) {
        int index = thread * OWN_TEXELS + count, first = index * GROUP_THREADS + own - thread * GROUP_TILES;
        int pixel = int(uint(index) % uint(TILE_PIXELS)), slice = first_slice + int(uint(index) / uint(TILE_PIXELS));
        if (index >= TILE_TEXELS || slice >= SLICES) return;
        if (count == 0 || pixel == 0) epilogue_begin(slice);
        {{ T }} total = shared_{{ T }}(first);
        for (int other = 1; other < SPLIT_K; ++other) total += shared_{{ T }}(first + other * GROUP_TILES);
        if (first_pixel + pixel < PIXELS) write_row(first_row + (first_pixel + pixel) * PIXEL_STRIDE, slice, total);
    }
}
