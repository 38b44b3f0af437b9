{# Flash decoding's second half: the parts' sums, each weighed by its share of the softmax. #}
vec4 joined(int row, int slice) {
    float peak = uintBitsToFloat(0xFF7FFFFFu), total = 0.0;
    vec4 sum = vec4(0);
    for (int part = 0; part < PARTS; ++part, row += PART_ROWS) {
        vec2 own = load_partials(row, PART_SLICES).xy;  // its peak and its total
        float new_peak = max(peak, own.x);
        vec4 decays = exponential((vec4(peak, own.xxx) - new_peak) * BETA);
        sum = sum * decays.x + load_partials(row, slice) * decays.y;
        total = total * decays.x + own.y * decays.y;
        peak = new_peak;
    }
    return sum / total;
}
