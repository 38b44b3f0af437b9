{# Adds `step` to every sum of a tile. `weights` is the GLSL for the weights of the tile's slice %d. #}
{% macro one_step(tile, weights) %}
{% for p in range(tile.pixels) %}
        Inputs x{{ p }} = inputs_at(places[{{ p }}], step, are_inside[{{ p }}]);
{% endfor %}
{% for s in range(tile.slices) %}
        Weights w{{ s }} = {{ weights % s }};
{% for p in range(tile.pixels) %}
        sums[{{ s * tile.pixels + p }}] = accumulate(sums[{{ s * tile.pixels + p }}], w{{ s }}, x{{ p }});
{% endfor %}
{% endfor %}
{% endmacro %}
