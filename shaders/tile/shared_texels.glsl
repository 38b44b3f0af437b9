{# Shared memory that holds the staged weights, and afterwards the partial sums of split-K. #}
shared ivec4 shared_texels[{{ shared_texels }}];

void store_shared(int index, ivec4 value) { shared_texels[index] = value; }
void store_shared(int index, vec4 value) { shared_texels[index] = floatBitsToInt(value); }
ivec4 shared_ivec4(int index) { return shared_texels[index]; }
vec4 shared_vec4(int index) { return intBitsToFloat(shared_texels[index]); }
