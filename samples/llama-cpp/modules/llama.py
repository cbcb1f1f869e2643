"""The few calls of libllama that the samples make, and a small model of zeros to make them on.

The library is the one beside this Python, as `scripts/setup llama-cpp` installs it.
"""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int32, c_uint32, c_void_p

import gguf
import numpy as np

SPLIT_NONE = 0
LAYERS, WIDTH, WORDS = 4, 256, 512
TOKENS = (c_int32 * 512)()


# Only the first fields are named. The rest is room for what the library's defaults fill in.
class ModelOptions(ctypes.Structure):
    _fields_ = (
        ("devices", POINTER(c_void_p)),
        ("overrides", c_void_p),
        ("n_gpu_layers", c_int32),
        ("split_mode", c_int32),
        ("main_gpu", c_int32),
        ("rest", c_void_p * 32),
    )


class ContextOptions(ctypes.Structure):
    _fields_ = (("n_ctx", c_uint32), ("rest", c_void_p * 32))


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), ("rest", c_void_p * 6))


library = ctypes.CDLL(f"{sys.prefix}/lib/libllama.so")


def bind(name, result, *parameters):
    return ctypes.CFUNCTYPE(result, *parameters)((name, library))


backend_init = bind("llama_backend_init", None)
model_default_params = bind("llama_model_default_params", ModelOptions)
model_load_from_file = bind("llama_model_load_from_file", c_void_p, c_char_p, ModelOptions)
model_free = bind("llama_model_free", None, c_void_p)
context_default_params = bind("llama_context_default_params", ContextOptions)
init_from_model = bind("llama_init_from_model", c_void_p, c_void_p, ContextOptions)
free = bind("llama_free", None, c_void_p)
batch_get_one = bind("llama_batch_get_one", Batch, POINTER(c_int32), c_int32)
decode = bind("llama_decode", c_int32, c_void_p, Batch)
synchronize = bind("llama_synchronize", None, c_void_p)
device_by_name = bind("ggml_backend_dev_by_name", c_void_p, c_char_p)


def batch_of(length):
    return batch_get_one(TOKENS, length)


def device_list(*names):
    return (c_void_p * (len(names) + 1))(*(device_by_name(name.encode()) for name in names))


def write_model(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("none")
    writer.add_tensor("token_embd.weight", np.zeros((WORDS, WIDTH), np.float16))
    writer.add_tensor("output_norm.weight", np.zeros(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.zeros(WIDTH, np.float32))
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.zeros((WIDTH, WIDTH), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
