{# Decodes weights, as kernels/weights.py packs them. Every format goes through `decode`. #}
{% set per_word = 32 // weights.bits %}
{% set precision = "mediump " if in_halves is defined and in_halves else "" %}
#define Word {{ weights.word_type }}

// One step's weights for one slice of outputs.
struct Weights {
    {{ precision }}{{ W }} at_depth[{{ weights.step_depth }}];
    vec4 scale;
};

Word load_word(int tap_start, int word, int slice) {
{% if weights.is_ragged %}
    Word value = load_weights(tap_start + min(word, LAST_WORD), slice);
    return word <= LAST_WORD ? value : Word(0);
{% else %}
    return load_weights(tap_start + word, slice);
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

Weights decode(int step, int slice{% for word in range(weights.step_words) %}, Word word{{ word }}{% endfor %}) {
    Weights decoded;
{% for depth in range(weights.step_depth) %}
    decoded.at_depth[{{ depth }}] = field_of(word{{ depth // per_word }}, {{ depth % per_word }});
{% endfor %}
    decoded.scale = {{ "load_block_scales(step >> BLOCK_SHIFT, min(slice, LAST_WEIGHTS_SLICE))" if weights.has_block_scales else "vec4(1)" }};
    return decoded;
}

Weights weights_at(int tap_start, int step, int slice) {
    return decode(step, slice{% for word in range(weights.step_words) %}, load_word(tap_start, step * {{ weights.step_words }} + {{ word }}, slice){% endfor %});
}
