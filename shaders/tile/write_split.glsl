{# The threads that share a tile add up their sums in shared memory, and each writes a few. #}
const int GROUP_TILES = int(gl_WorkGroupSize.x * gl_WorkGroupSize.y), GROUP_THREADS = GROUP_TILES * SPLIT_K;

shared {{ T }} partial_sums[TILE_SLICES * TILE_PIXELS * GROUP_THREADS];

void write_tile(int first_row, int first_pixel, int first_slice) {
    int own = int(gl_LocalInvocationIndex), thread = int(gl_LocalInvocationID.z);
{% for index in range(tile.slices * tile.pixels) %}
    partial_sums[{{ index }} * GROUP_THREADS + own] = {{ T }}(sums[{{ index }}]);
{% endfor %}
    synchronize();
    for (int index = thread; index < TILE_SLICES * TILE_PIXELS; index += SPLIT_K) {
        int first = index * GROUP_THREADS + own - thread * GROUP_TILES;
        {{ T }} total = {{ T }}(0);
        for (int other = 0; other < SPLIT_K; ++other) total += partial_sums[first + other * GROUP_TILES];
        int pixel = first_pixel + int(uint(index) % uint(TILE_PIXELS));
        int slice = first_slice + int(uint(index) / uint(TILE_PIXELS));
        if (pixel < PIXELS && slice < SLICES) write(first_row + pixel * PIXEL_STRIDE, slice, total);
    }
}
