"""Keeps a tensor in each way that Python has, takes a census, and prints the path of each size."""

import collections
import ctypes
import functools
import gc
import json
import sys
import threading
import types

if "--torch" in sys.argv:
    import torch

    def make(mebibytes):
        return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
else:
    from fakes import Tensor as make

PATHS = []


def at(path):
    PATHS.append(path)
    return make(20 + 2 * len(PATHS))


class Plain:
    shared = at("Plain.shared")

    def method(self):
        pass

    @functools.lru_cache  # noqa: B019
    def remembered(self):
        return at("Plain.remembered.<cache>")


class Slotted:
    __slots__ = ("first", "second")


class Suspicious:
    """Fails the test if the census runs any of its code."""

    def __getattribute__(self, name):
        print("ran", name)

    def __hash__(self):
        return 1

    def __repr__(self):
        print("ran repr")


def close_over(value):
    return lambda: value


def remember(value, rate=0.5, window=[at("remember.<default>.window[*]")]):  # noqa: B006, B008
    pass


def generate():
    held = at("generator.<generate>.held")
    yield len([held])


def fail():
    doomed = at("error.__traceback__")
    raise ValueError(len([doomed]))


def wait_in_thread(ready, done):
    waiting = at("waiting")
    ready.set()
    done.wait()
    return waiting


def take_census(captured):
    inner = at("inner")
    before = sys.getrefcount(inner), sys.getrefcount(plain), gc.get_count()[1:]
    assert ctypes.CDLL(None).vramtrace_census() == 1
    assert before == (sys.getrefcount(inner), sys.getrefcount(plain), gc.get_count()[1:])
    return lambda: captured


gc.disable()
simple = at("simple")
nested = {"val": [(at('nested["val"][*][*]'),)], 7: at("nested[*]")}
tokens = {"hf_aB3dE6gH9jK2mN5pQ8sT1vW4": at("tokens[*]")}
mail = {"someone@example.org": at("mail[*]")}
queue = collections.deque([at("queue[*]")])
groups = collections.defaultdict(list, loss=[at('groups["loss"][*]')])
keyed = {Suspicious(): at("keyed[*]")}
suspicious = Suspicious()
suspicious.inside = at("suspicious.inside")
plain = Plain()
plain.other = 1
plain.größe = at("plain.größe")
opened = Plain()
vars(opened)["late"] = at("opened.late")
Plain().remembered()
slotted = Slotted()
slotted.second = at("slotted.second")
space = types.SimpleNamespace(value=at("space.value"))
bound = Plain().method
bound.__self__.own = at("bound.__self__.own")
closure = close_over(at("closure.<closure>.value"))
partial = functools.partial(print, at("partial.args[*]"))
generator = generate()
next(generator)
try:
    fail()
except ValueError as caught:
    error = caught
json.planted = at("json.planted")
cycle = Plain()
cycle.itself = cycle
cycle.load = at("<Plain>.load")
native = Slotted()
native.first = at("<Slotted>.first")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))
del cycle, native
ready, done = threading.Event(), threading.Event()
threading.Thread(target=wait_in_thread, args=(ready, done)).start()
ready.wait()
try:
    [take_census(at("captured")) if is_last else at("<list>[*]") for is_last in (False, True)]
finally:
    done.set()
print(json.dumps({path: 22 + 2 * number for number, path in enumerate(PATHS)}))
