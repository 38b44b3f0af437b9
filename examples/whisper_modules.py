"""Wraps Whisper as two signatures of fixed sizes, for convert_model.py.

`encode` takes 30 seconds of sound, and gives each decoder layer's cross-attention keys and values.
`decode` takes one token, reads those, and extends the self-attention's cache.
"""

import torch
import transformers
from litert_torch.generative.custom_ops.dynamic_update_slice import dynamic_update_slice
from torch.nn import functional


def by_head(x: torch.Tensor, attention) -> torch.Tensor:
    return x.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def attend(attention, x, keys, values, mask=0.0) -> torch.Tensor:
    scores = by_head(attention.q_proj(x) * attention.scaling, attention) @ keys.transpose(2, 3)
    mixed = torch.softmax(scores + mask, dim=-1) @ values
    return attention.out_proj(mixed.reshape(x.shape))


class Encode(torch.nn.Module):
    """Whisper's encoder. It computes the spectrogram as a convolution, so that runs on the GPU."""

    def __init__(self, whisper, features: transformers.WhisperFeatureExtractor) -> None:
        super().__init__()
        self.model, self.hop, size = whisper.model, features.hop_length, features.n_fft
        waves = torch.fft.rfft(torch.eye(size)).T * torch.hann_window(size)
        self.register_buffer("waves", torch.cat([waves.real, waves.imag])[:, None].contiguous())
        self.register_buffer(
            "mel", torch.tensor(features.mel_filters.T.copy(), dtype=torch.float32)
        )

    def forward(self, samples: torch.Tensor) -> dict[str, torch.Tensor]:
        padded = functional.pad(samples[None], [self.waves.shape[-1] // 2] * 2, "reflect")
        real, imaginary = functional.conv1d(padded, self.waves, stride=self.hop)[..., :-1].chunk(
            2, 1
        )
        bands = (self.mel @ (real * real + imaginary * imaginary)).clamp(min=1e-10).log10()
        heard = self.model.encoder((bands.maximum(bands.amax() - 8) + 4) / 4).last_hidden_state
        layers = enumerate(layer.encoder_attn for layer in self.model.decoder.layers)
        return {
            f"cross_{kind}_{number}": by_head(project(heard), attention)
            for number, attention in layers
            for kind, project in (("k", attention.k_proj), ("v", attention.v_proj))
        }


class Decode(torch.nn.Module):
    def __init__(self, whisper) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out
        # Suppress the tokens that no transcript contains, and the timestamps, which come last.
        bias, settings = torch.zeros(whisper.config.vocab_size), whisper.generation_config
        bias[settings.suppress_tokens] = bias[settings.no_timestamps_token_id :] = -1e9
        self.register_buffer("bias", bias)

    def forward(self, token, position, **caches) -> dict[str, torch.Tensor]:
        decoder, zero, outputs = self.decoder, torch.zeros((), dtype=torch.int32), {}
        x = decoder.embed_tokens(token) + functional.embedding(
            position, decoder.embed_positions.weight
        )
        is_seen = torch.arange(decoder.max_target_positions, dtype=torch.int32) <= position
        mask, start = torch.where(is_seen, 0.0, -1e9), [zero, zero, position[0], zero]
        for n, layer in enumerate(decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            for name, project in ((f"self_k_{n}", own.k_proj), (f"self_v_{n}", own.v_proj)):
                outputs[name] = dynamic_update_slice(
                    caches[name], by_head(project(normed), own), start
                )
            x = x + attend(own, normed, outputs[f"self_k_{n}"], outputs[f"self_v_{n}"], mask)
            heard = caches[f"cross_k_{n}"], caches[f"cross_v_{n}"]
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *heard)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return {**outputs, "logits": self.head(decoder.layer_norm(x)) + self.bias}


def sample_inputs(config, samples: int) -> tuple[dict, dict]:
    """Returns sample inputs for `encode` and for `decode`."""
    heads = config.decoder_attention_heads
    lengths = {"self": config.max_target_positions, "cross": config.max_source_positions}
    caches = {
        f"{side}_{kind}_{number}": torch.zeros(1, heads, length, config.d_model // heads)
        for side, length in lengths.items()
        for kind in "kv"
        for number in range(config.decoder_layers)
    }
    place = {
        name: torch.zeros(shape, dtype=torch.int32)
        for name, shape in (("token", (1, 1)), ("position", (1,)))
    }
    return {"samples": torch.zeros(1, samples)}, place | caches
