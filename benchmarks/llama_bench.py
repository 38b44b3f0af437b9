"""Times llama.cpp's Vulkan back end for decoding.py, and writes a GGUF file for it to run.

Run as a program, it writes a Q8_0 model with the sizes of SmolLM2-135M, which needs
`pip install gguf`. The weights are random, since a token's time does not depend on them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY, CONTEXT = 30, 576, 1536, 9, 3, 49152, 8192


def time_tokens(model: Path, position: int, count: int) -> tuple[list[float], str]:
    """Returns the seconds of a token in each of llama-bench's repetitions, and the GPU's name."""
    if not shutil.which("llama-bench"):
        sys.exit("llama-bench is not on the PATH. conda-forge's llama.cpp package has it.")
    options = f"-ngl 99 -fa 1 -t 1 -p 0 -n {count} -d {position} -r 3 -o json"
    # Without this, llama.cpp passes over a software renderer.
    environment = {"GGML_VK_VISIBLE_DEVICES": "0", **os.environ}
    command = ["llama-bench", "-m", model, *options.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        sys.exit(f"llama-bench failed:\n{done.stderr[-2000:]}")
    (result,) = json.loads(done.stdout)
    if not result["gpu_info"]:
        sys.exit("llama.cpp found no Vulkan driver")
    return [nanoseconds / 1e9 / count for nanoseconds in result["samples_ns"]], result["gpu_info"]


def write_model(path: Path) -> None:
    import gguf

    writer, generator = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")

    kv_width = WIDTH // HEADS * KV_HEADS
    layer = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,)),
        **dict.fromkeys(("attn_q", "attn_output"), (WIDTH, WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (kv_width, WIDTH)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (HIDDEN, WIDTH)),
        "ffn_down": (WIDTH, HIDDEN),
    }
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType["Q8_0" if len(shape) == 2 else "F32"]
        weights = generator.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the .gguf file to write")
    write_model(parser.parse_args().path)
