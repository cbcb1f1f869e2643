"""Makes each runtime call the first of a new process, and says which contexts then exist.

Usage: calls.py LIBCUDART GPUS
"""

import ctypes
import os
import sys
import threading
from ctypes import c_char, c_int, c_size_t, c_void_p

from bindings import CallFailed, Library, active_contexts, answer, result, start_driver


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def room():
    return ctypes.create_string_buffer(8192)


def open_ipc(cuda):
    (handles, handle_sink), (wait, done) = os.pipe(), os.pipe()
    if os.fork() == 0:
        try:
            os.close(done)
            block = result(c_void_p, cuda.cudaMalloc, c_size_t(2 << 20))
            os.write(handle_sink, bytes(result(IpcHandle, cuda.cudaIpcGetMemHandle, block)))
            os.read(wait, 1)  # Until the importer has gone.
        finally:
            os._exit(0)
    os.close(handle_sink)
    handle = IpcHandle.from_buffer_copy(os.read(handles, 64).ljust(64, b"\0"))
    result(c_void_p, cuda.cudaIpcOpenMemHandle, handle, 1)


def green_context(_):
    driver, multiprocessors = start_driver(), room()
    driver.cuDeviceGetDevResource(0, multiprocessors, 1)
    description = result(c_void_p, driver.cuDevResourceGenerateDesc, multiprocessors, 1)
    result(c_void_p, driver.cuGreenCtxCreate, description, 0, 1)


def with_event_of_gpu_1(name):
    def call(cuda):
        cuda.cudaSetDevice(1)
        event = result(c_void_p, cuda.cudaEventCreate)
        thread = threading.Thread(target=getattr(cuda, name), args=[event])
        thread.start()
        thread.join()

    return call


def copy_between_gpus(cuda):
    blocks = []
    for device in (0, 1):
        cuda.cudaSetDevice(device)
        blocks.append(result(c_void_p, cuda.cudaMalloc, c_size_t(4096)))
    cuda.cudaMemcpyPeer(blocks[0], 0, blocks[1], 1, c_size_t(4096))


# The contexts that the simulator and the findings' advice expect (None: no belief), and the call's
# arguments or a function that makes it.
ONE_GPU = {
    "cudaSetDevice": ([0], [0]),
    "cudaInitDevice": ([0], [0, 0, 0]),
    "cudaSetDeviceFlags": ([0], [0]),
    "cudaGetDeviceCount": ([], [room()]),
    "cudaGetDevice": ([], [room()]),
    "cudaGetDeviceProperties": ([], [room(), 0]),
    "cudaFree": ([0], [None]),
    "cudaMemGetInfo": ([0], [room(), room()]),
    "cudaHostAlloc": ([0], [room(), c_size_t(4096), 0]),
    "cudaHostRegister": ([0], [(c_char * (1 << 20))(), c_size_t(1 << 20), 0]),
    "cudaPointerGetAttributes": ([], [room(), room()]),
    "cudaStreamQuery": ([0], [None]),
    "cudaStreamIsCapturing": ([0], [None, room()]),
    "cudaThreadExchangeStreamCaptureMode": ([0], [ctypes.pointer(c_int(2))]),
    "cudaDeviceSynchronize": ([0], []),
    "cudaEventCreate": ([0], [room()]),
    "cudaDeviceGetStreamPriorityRange": ([0], [room(), room()]),
    "cudaGetLastError": ([], []),
    "cudaDriverGetVersion": ([], [room()]),
    "cudaIpcOpenMemHandle": ([0], open_ipc),
    "cuGreenCtxCreate": (None, green_context),
}
TWO_GPUS = {
    "cudaDeviceEnablePeerAccess": ([0, 1], [1, 0]),
    "cudaMemcpyPeer": ([0, 1], copy_between_gpus),
    "cudaEventQuery": ([1], with_event_of_gpu_1("cudaEventQuery")),
    "cudaEventDestroy": ([0, 1], with_event_of_gpu_1("cudaEventDestroy")),
}


def try_call(name, expected, how):
    try:
        cuda = Library(sys.argv[1])
        if callable(how):
            how(cuda)
        else:
            # CUDA 12's header gives this name to its second version.
            newer = name == "cudaGetDeviceProperties" and sys.argv[1].endswith(".12")
            getattr(cuda, name + "_v2" if newer else name)(*how)
        answer(call=name, expected=expected, contexts=active_contexts())
    except (CallFailed, AttributeError, OSError) as error:
        answer(call=name, expected=expected, error=str(error))


calls = list({**ONE_GPU, **(TWO_GPUS if int(sys.argv[2]) > 1 else {})}.items())
for start in range(0, len(calls), 5):
    children = {}
    for name, (expected, how) in calls[start : start + 5]:
        child = os.fork()
        if child == 0:
            try_call(name, expected, how)
            sys.exit()
        children[child] = name
    for child, name in children.items():
        status = os.waitpid(child, 0)[1]
        if status:
            answer(call=name, expected=[], error=f"its process ended with wait status {status}")
