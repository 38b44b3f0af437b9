{# The second half of flash decoding: adds up the parts' sums, each weighted by its share of the softmax. #}
const int JOIN_UNROLL = {{ join_unroll }};

vec4 joined(int row, int slice) {
    float peak = uintBitsToFloat(0xFF7FFFFFu), total = 0.0;
    vec4 sum = vec4(0);
    for (int first = 0; first < PARTS; first += JOIN_UNROLL) {
        vec4 sums[JOIN_UNROLL];
        vec2 peaks_and_totals[JOIN_UNROLL];
        for (int trip = 0; trip < JOIN_UNROLL; ++trip) {
            if (trip == 0 || first + trip < PARTS) {
                sums[trip] = load_partials(row + (first + trip) * PART_ROWS, slice);
                peaks_and_totals[trip] = load_partials(row + (first + trip) * PART_ROWS, PART_SLICES).xy;
            }
        }
        for (int trip = 0; trip < JOIN_UNROLL; ++trip) {
            if (trip == 0 || first + trip < PARTS) {
                vec2 own = peaks_and_totals[trip];
                float new_peak = max(peak, own.x);
                vec4 decays = exponential((vec4(peak, own.xxx) - new_peak) * BETA);
                sum = sum * decays.x + sums[trip] * decays.y;
                total = total * decays.x + own.y * decays.y;
                peak = new_peak;
            }
        }
    }
    return sum / total;
}
