"""Checks that each shipped weight file gives the accuracy that `biozoo info` states: `shipped_weights.py MNIST.npz`.

A script, so that the installation check can run it against a wheel.
"""

import sys

import biozoo
from biozoo.zoo import catalog


def check(mnist):
    stated = {name: facts for name in biozoo.list_models() if (facts := catalog.read_weights_record(name))}
    assert "tiny_lateral_net" in stated
    for name, facts in stated.items():
        accuracy = biozoo.evaluate(name, mnist, None, weights="mnist").accuracy[0]
        assert abs(accuracy - facts["test_accuracy"]) <= 3e-4, (name, accuracy)  # rounding may move 3 of 10,000


if __name__ == "__main__":
    check(sys.argv[1])
