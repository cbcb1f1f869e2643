"""A llama.cpp server on GPU 1 that makes a context for each request, and never frees one.

main_gpu says where the model goes, but llama.cpp still asks GPU 0 for its free memory.

Run it:
    vramtrace run --simulate 2 -- python samples/llama-cpp/context_per_request.py
"""

import sys
import tempfile

from modules import llama

FIXED = "--fixed" in sys.argv

llama.backend_init()
options = llama.model_default_params()
if FIXED:
    options.devices = llama.device_list("CUDA1")
else:
    options.split_mode, options.main_gpu = llama.SPLIT_NONE, 1
with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
    llama.write_model(file.name)
    path = file.name.encode()
    model = llama.model_load_from_file(path, options)  # blame: stray-context on GPU 0

for request in range(20):
    context = llama.init_from_model(model, llama.context_default_params())  # blame: growth on GPU 1
    for length in [64] + [1] * 8:
        assert llama.decode(context, llama.batch_of(length)) == 0  # blame: growth on GPU 1
        llama.synchronize(context)
    if FIXED:
        llama.free(context)
llama.model_free(model)

# fix: llama_free
# fix: CUDA1 in llama_model_params.devices
