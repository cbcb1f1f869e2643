"""Stable-Baselines3 on GPU 1, with a callback that keeps weights and a query on the default GPU.

Run it:
    vramtrace run --simulate 2 -- python samples/trainers/stable_baselines.py
"""

import sys

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

FIXED = "--fixed" in sys.argv


class KeepWeights(BaseCallback):
    history = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        weight = self.model.q_net.q_net[2].weight.detach()
        copy = weight.clone()  # blame: growth on GPU 1 by 4 MiB a step
        self.history.append(copy)  # stores
        if FIXED:
            del self.history[:-2]


if FIXED:
    # Naming the device below is not enough: the optimizer's step opens the current one too.
    torch.cuda.set_device(1)
print(torch.cuda.mem_get_info())  # blame: stray-context on GPU 0
agent = DQN(
    "MlpPolicy",
    "CartPole-v1",
    learning_starts=0,
    policy_kwargs={"net_arch": [1024, 1024]},
    device="cuda:1",
    seed=0,
)
agent.learn(240, callback=KeepWeights())

# keeper: KeepWeights.history[*]
# fix: drop old entries
# fix: torch.cuda.mem_get_info(1)
