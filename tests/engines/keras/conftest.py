import pytest
from support.silent_programs import SHORT, Program


@pytest.fixture
def program(keras):
    import tensorflow as tf

    return lambda steps=SHORT: Program(tf, keras, steps)
