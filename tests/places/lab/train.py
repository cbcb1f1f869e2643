"""The user's own package. Its arguments are the rows of each step's batch."""

import sys

import kit
import torch.multiprocessing


def train(_, rows):
    kit.fit(rows)


@kit.logged
def main():
    rows = [int(word) for word in sys.argv[1:] if word != "spawn"]
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(train, (rows,))
    else:
        train(0, rows)


if __name__ == "__main__":
    main()
