{% extends "kernel.comp" %}
{% block compute %}
// The source holds transforms of SPAN rows each. One invocation joins one frequency of {{ radix }} of
// them, for four channels, into {{ radix }} frequencies of a transform that is {{ radix }} times as long.
void compute(ivec3 at) {
    int first = at.x, slice = pop_coordinate(first, ROW_SLICES), frequency = first & (SPAN - 1);
    int from = at.z * LENGTH + first, apart = LENGTH / {{ radix }};
    int to = at.z * LENGTH + (first - frequency) * {{ radix }} + frequency;
    epilogue_begin(slice);

    complex4 a = load_source(from, slice);
    complex4 b = load_source(from + apart, slice);
{% if radix == 2 %}
    write_row(to, slice, add(a, b));
    write_row(to + SPAN, slice, subtract(a, b));
{% else %}
    complex4 twiddles = load_twiddles(frequency * TWIDDLE_STEP, 0);
    b = multiply(b, spread(twiddles, 1));
    complex4 c = multiply(load_source(from + 2 * apart, slice), spread(twiddles, 2));
    complex4 d = multiply(load_source(from + 3 * apart, slice), spread(twiddles, 3));

    complex4 even_sum = add(a, c), even_difference = subtract(a, c);
    complex4 odd_sum = add(b, d), odd_difference = times_i(subtract(b, d));
    write_row(to, slice, add(even_sum, odd_sum));
    write_row(to + SPAN, slice, subtract(even_difference, odd_difference));
    write_row(to + 2 * SPAN, slice, subtract(even_sum, odd_sum));
    write_row(to + 3 * SPAN, slice, add(even_difference, odd_difference));
{% endif %}
}
{% endblock %}
