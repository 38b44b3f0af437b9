{# The work group fetches and decodes the inputs and the weights of several steps together, into
   shared memory. With split-K, each layer of the group along z stages steps of its own. #}
{% set across, down, _ = group_size %}
{% set input_threads, items = down * own_pixels // tile.pixels, staging.steps * tile.slices %}
{% set input_rounds, item_rounds = range(0, staging.steps, input_threads), range(0, items, across) %}
{# The share of a thread in one round. A spare thread repeats the last one, and so needs no branch. #}
{% macro share(own, first, threads, count) %}{{ first }} + {{ own if first + threads <= count else "min(%s, %d)" % (own, count - first - 1) }}{% endmacro %}
const int STAGE_STEPS = {{ staging.steps }};
// Whether the last stage may reach past the last step.
const bool IS_RAGGED = {{ has_ragged_stage | lower }};
// A branch ends a basic block. AMD's compiler needs that to start all of a stage's fetches before
// it waits for one, and Intel's to keep only one step's operands in registers.
const bool BRANCHES_AROUND_FETCHES = {{ delays_fetches | lower }}, BRANCHES_AROUND_STEPS = IS_RAGGED || {{ has_few_registers | lower }};

// An item is one step's weights for one slice of the tile.
{% include "tile/packed_products.glsl" if staging.is_packed else "tile/decoded_products.glsl" %}

// Each tile's inputs lie together, and so do its weights, so that one address reaches them all.
shared Input staged_inputs[SPLIT_K * {{ across * staging.inputs_pitch }}];

int index_of_input(int step, int pixel) {
    ivec3 thread = ivec3(gl_LocalInvocationID);
    return (thread.z * {{ across }} + thread.x) * {{ staging.inputs_pitch }} + step * TILE_PIXELS + pixel;
}

int index_of_item(int item) {
    ivec3 thread = ivec3(gl_LocalInvocationID);
    return (thread.z * {{ down }} + thread.y) * {{ staging.weights_pitch }} + item * ITEM_TEXELS;
}

{% if merges_taps %}
// The source has too few slices to fill a stage, so the steps run on through all the taps.
int clamp_step(int step) { return IS_RAGGED ? min(step, TAPS * STEPS - 1) : step; }

FetchedInput fetch_input(int group, int pixel, int step) {
    int tap = clamp_step(step), slice = pop_coordinate(tap, BY_STEPS);
    locate(pixel, tap_position(tap) * DILATION, group);
    return input_at(pixel, slice);
}

Item fetch_item(int tap_start, int step, int slice) {
    int tap = clamp_step(step);
    step = pop_coordinate(tap, BY_STEPS);
    return item_at(tap_start + tap * TAP_ROWS, step, slice);
}
{% else %}
int clamp_step(int step) { return IS_RAGGED ? min(step, STEPS - 1) : step; }
FetchedInput fetch_input(int group, int pixel, int step) { return input_at(pixel, clamp_step(step)); }
Item fetch_item(int tap_start, int step, int slice) { return item_at(tap_start, clamp_step(step), slice); }
{% endif %}

// The threads that need the same pixels share their fetches, as do those that need the same weights.
void stage(int group, int tap_start, int first_slice, int first_step, int end_step) {
    int step = int(gl_LocalInvocationID.y * uint(OWN_PIXELS) / uint(TILE_PIXELS)), item = int(gl_LocalInvocationID.x);
    FetchedInput inputs[{{ input_rounds | length }}][OWN_PIXELS];
    Item items[{{ item_rounds | length }}];
    synchronize();
    if (!BRANCHES_AROUND_FETCHES || end_step > 0) {
{% for first in input_rounds %}
{% for p in range(own_pixels) %}
        inputs[{{ first // input_threads }}][{{ p }}] = fetch_input(group, {{ p }}, first_step + {{ share("step", first, input_threads, staging.steps) }});
{% endfor %}
{% endfor %}
{% for first in item_rounds %}
        uint item{{ first }} = uint({{ share("item", first, across, items) }});
        items[{{ loop.index0 }}] = fetch_item(tap_start, first_step + int(item{{ first }} / uint(TILE_SLICES)), weights_slice(first_slice + int(item{{ first }} % uint(TILE_SLICES))));
{% endfor %}
    }
{% for first in input_rounds %}
{% for p in range(own_pixels) %}
    staged_inputs[index_of_input({{ share("step", first, input_threads, staging.steps) }}, first_own_pixel() + {{ p }})] = to_staged(inputs[{{ first // input_threads }}][{{ p }}]);
{% endfor %}
{% endfor %}
{% for first in item_rounds %}
    store_item(index_of_item({{ share("item", first, across, items) }}), items[{{ loop.index0 }}]);
{% endfor %}
    synchronize();
}

void add_step(int step, int steps_left) {
    if (BRANCHES_AROUND_STEPS && step >= steps_left) return;
    Input x[TILE_PIXELS];
{% for p in range(tile.pixels) %}
    x[{{ p }}] = staged_inputs[index_of_input(step, {{ p }})];
{% endfor %}
    add_products(x, index_of_item(step * TILE_SLICES), steps_left - step);
}

void sum_steps(int group, int tap_start, int first_slice, int step, int end_step) {
    do {
        int own_step = step + int(gl_LocalInvocationID.z) * STAGE_STEPS;
        stage(group, tap_start, first_slice, own_step, end_step);
{% for step in range(staging.steps) %}
        add_step({{ step }}, end_step - own_step);
{% if Sum != W and (loop.last or not is_stage_exact) %}
        move_to_integers();
{% endif %}
{% endfor %}
        step += SPLIT_K * STAGE_STEPS;
    } while (step < end_step);
}
