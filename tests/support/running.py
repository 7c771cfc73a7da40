"""Running one thing, for tests that only look at the result."""

from nbtfdbg import tf
from nbtfdbg.kernels.program import Program


def evaluate(fetches, feeds=None):
    with tf.Session() as session:
        return session.run(fetches, feeds)


def launch(kernel, *arguments, **options):
    program = Program()
    result = kernel(program, *arguments, **options)
    program.run()
    return result
