{# The work group fetches and decodes the weights of several steps together. #}
{% from "tile/step.glsl" import one_step %}
const int STAGED_STEPS = {{ staged_steps }};

shared Weights staged[STAGED_STEPS * TILE_SLICES];

void stage(int tap_start, int first_step, int first_slice) {
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < uint(staged.length()); i += gl_WorkGroupSize.x) {
        int step = min(first_step + int(i / uint(TILE_SLICES)), STEPS - 1);
        staged[i] = weights_at(tap_start, step, weights_slice(first_slice + int(i % uint(TILE_SLICES))));
    }
    synchronize();
}

void sum_steps(int tap_start, int first_slice, int step, int end_step) {
    do {
        stage(tap_start, step, first_slice);
        int next = 0, end_of_stage = min(step + STAGED_STEPS, end_step);
        do {
{{ one_step(tile, "staged[next + %d]") | indent(4, first=True) }}
            next += TILE_SLICES;
        } while (++step < end_of_stage);
    } while (step < end_step);
}
