{# Each thread fetches its own inputs and weights. #}
{% from "tile/step.glsl" import one_step %}
void sum_steps(int group, int tap_start, int first_slice, int step, int end_step) {
    if (SPLIT_K > 1) step += int(gl_LocalInvocationID.z);
    do {
{{ one_step(tile, "weights_at(tap_start, step, weights_slice(first_slice + %d))") }}
        step += SPLIT_K;
    } while (step < end_step);
}
