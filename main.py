"""Trains or evaluates a model: python main.py --config=configs/fovea.py --workdir=DIR."""

import sys

from retina_jax import cli

if __name__ == "__main__":
    cli.train(sys.argv[1:])
