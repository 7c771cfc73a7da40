import pytest


@pytest.fixture
def tf(real_tf):
    """TensorFlow 2, with the control flow that the oracle's fixture turns off."""
    import tensorflow

    real_tf.enable_control_flow_v2()
    yield tensorflow
    real_tf.disable_control_flow_v2()


@pytest.fixture
def keras(tf):
    """Whichever of the three the environment has."""
    keras = tf.keras
    keras.utils.set_random_seed(0)
    yield keras
    tf.random.set_seed(None)
