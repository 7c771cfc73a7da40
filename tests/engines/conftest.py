import gc

import pytest


@pytest.fixture
def tf(real_tf):
    """TensorFlow 2, with the control flow that the oracle's fixture turns off."""
    import tensorflow

    real_tf.enable_control_flow_v2()
    yield tensorflow
    real_tf.disable_control_flow_v2()


@pytest.fixture(scope="session")
def _libraries_frozen(real_tf):
    """Or each collection would walk the million objects that they are made of."""
    import tensorflow

    assert tensorflow.keras.layers
    gc.collect()
    gc.freeze()


@pytest.fixture
def keras(tf, _libraries_frozen):
    """Whichever of the three the environment has."""
    keras = tf.keras
    keras.utils.set_random_seed(0)
    yield keras
    tf.random.set_seed(None)
    gc.collect()  # Freeing one of tf.data's iterators may wait for as long as it has lived.
