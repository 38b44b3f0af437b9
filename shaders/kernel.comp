{# Every kernel extends this. A kernel defines compute(at) for a point of its grid. It reads with
   load_<input>(row, slice), and hands each result to write(row, slice, value), which applies the
   fused epilogue. Names in capitals are the dispatch's parameters. #}
layout(local_size_x = {{ group_size[0] }}, local_size_y = {{ group_size[1] }}, local_size_z = {{ group_size[2] }}) in;

{% if copies_uniforms %}
// Inside a branch, llvmpipe fetches a uniform lane by lane. So main() copies them first.
layout(location = 0) uniform ivec4 given_uniforms[{{ uniform_vectors }}];
ivec4 uniforms[{{ uniform_vectors }}];
{% else %}
layout(location = 0) uniform ivec4 uniforms[{{ uniform_vectors }}];
{% endif %}
{% for name, value in parameters %}
#define {{ name }} {{ value }}
{% endfor %}

{% if counter_unit %}
// The driver may kill a dispatch and report nothing, so each dispatch counts itself when it ends.
layout(std430, binding = {{ counter_unit }}) buffer counter_block { uint finished_dispatches; };
{% endif %}
{{ definitions }}
// This is false past the end of the grid, where an invocation runs only to keep its work group's barriers.
bool is_wanted = true;

{% if has_barriers %}
// After this, each thread of the work group sees what the others wrote to shared memory.
void synchronize() {
    memoryBarrierShared();
    barrier();
}

{% endif %}
// Call epilogue_begin(slice) first. One call serves every row of that slice.
void write_row(int row, int slice, {{ T }} result) {
    {{ Output }} value = epilogue(row, slice, result);
{% if has_spare_lanes %}
    // Spare lanes are always stored as zero, so that no reader meets a NaN in them.
    value = pick(lanes_below(CHANNELS - slice * 4), value, {{ output_zero }});
{% endif %}
    if (is_wanted) store_output(row, slice, value);
}

void write(int row, int slice, {{ T }} result) {
    epilogue_begin(slice);
    write_row(row, slice, result);
}

{% block compute %}{% endblock %}

{% if has_check %}
// The invocations share out the texels of a condition that fails the run. The flag starts as zero.
void check(ivec3 at) {
    for (int slice = (at.z * GRID.y + at.y) * GRID.x + at.x; slice * 4 < CHECKED_ELEMENTS; slice += GRID.x * GRID.y * GRID.z) {
        condition_begin(slice);
        ivec4 holds = pick(lanes_below(CHECKED_ELEMENTS - slice * 4), condition(0, slice), ivec4(0));
        if (holds != ivec4(0)) store_flag(0, 0, ivec4(1, 0, 0, 0));
    }
}

{% endif %}
void main() {
{% if copies_uniforms %}
    uniforms = given_uniforms;
{% endif %}
    ivec3 at = ORIGIN + ivec3(gl_GlobalInvocationID);
{% if has_check %}
    if (all(lessThan(at, GRID))) check(at);
{% endif %}
{% if has_barriers %}
    is_wanted = all(lessThan(at, GRID));
    compute(min(at, GRID - 1));
{% elif is_flat %}
    if (at.x >= GRID.x) return;
    at.z = at.x;
    at.y = pop_coordinate(at.z, GRID_Y);
    at.x = pop_coordinate(at.z, GRID_X);
    compute(at);
{% else %}
    if (all(lessThan(at, GRID))) compute(at);
{% endif %}
{% if counter_unit %}
    if (gl_WorkGroupID + 1u == gl_NumWorkGroups && gl_LocalInvocationIndex == 0u) atomicAdd(finished_dispatches, 1u);
{% endif %}
}
