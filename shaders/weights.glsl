{# Decodes weights, as kernels/packing.py packs them. Every format goes through `field_of`. #}
#define Word {{ weights.word_type }}

// One step's weights for one slice of outputs.
struct Weights {
    {{ W }} at_depth[{{ weights.step_depth }}];
    vec4 scale;
};

Word load_word(int tap_start, int row, int column) {
{% if weights.is_ragged %}
    Word value = load_weights(tap_start + min(row, LAST_TAP_ROW), column);
    return row <= LAST_TAP_ROW ? value : Word(0);
{% else %}
    return load_weights(tap_start + row, column);
{% endif %}
}

{{ W }} field_of(Word word, int field) {
{% if weights.encoding == "plain" %}
    return {{ W }}(word);
{% elif weights.encoding == "half" %}
    uvec4 pairs = uvec4(word);
    return vec4(unpackHalf2x16(pairs.x)[field], unpackHalf2x16(pairs.y)[field], unpackHalf2x16(pairs.z)[field], unpackHalf2x16(pairs.w)[field]);
{% else %}
    return {{ W }}(bitfieldExtract({{ "uvec4(word)" if weights.encoding == "unsigned" else "word" }}, field * {{ weights.bits }}, {{ weights.bits }}));
{% endif %}
}

// This is the first row of the current expert's block scales.
int first_block = 0;

// One step's weights for one slice of outputs, still packed. In this form they take fewer registers.
struct PackedWeights {
    Word words[{{ weights.step_words }}];
    vec4 scale;
};

PackedWeights packed_weights_at(int tap_start, int step, int slice) {
    int row = int(uint(step) / {{ weights.steps_in_word }}u) * {{ weights.step_rows }}, column = slice * {{ weights.interleave }};
    PackedWeights stored;
{% for word in range(weights.step_words) %}
    stored.words[{{ word }}] = load_word(tap_start, row + {{ word // weights.interleave }}, column + {{ word % weights.interleave }});
{% endfor %}
    stored.scale = {{ "load_block_scales(first_block + (step >> BLOCK_SHIFT), min(slice, LAST_WEIGHTS_SLICE))" if weights.has_block_scales else "vec4(1)" }};
    return stored;
}

Weights unpack_weights(PackedWeights stored, int step) {
{% if weights.steps_in_word > 1 %}
    stored.words[0] >>= (step & {{ weights.steps_in_word - 1 }}) * {{ weights.step_depth * weights.bits }};
{% endif %}
    Weights decoded;
{% for depth in range(weights.step_depth) %}
    decoded.at_depth[{{ depth }}] = field_of(stored.words[{{ depth // weights.per_word }}], {{ depth % weights.per_word }});
{% endfor %}
    decoded.scale = stored.scale;
    return decoded;
}

Weights weights_at(int tap_start, int step, int slice) { return unpack_weights(packed_weights_at(tap_start, step, slice), step); }
