"""Programs in which the second of two replicas or workers gets a NaN in its data on step 2."""

import json
import os
import sys

import numpy as np

import nbtfdbg


def batch(replica, step):
    data = np.ones((4, 3), np.float32)
    data[1, 2] = np.nan if (replica, step) == (1, 2) else 1
    return data


def train(tf, strategy):
    with strategy.scope():
        w = tf.Variable(np.ones(3, np.float32), aggregation=tf.VariableAggregation.MEAN)

    def replica_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(x * w))
        gradient = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, w))
        w.assign_sub(0.01 * gradient)
        return loss

    def data(context):
        first = context.input_pipeline_id
        replicas = range(first, first + len(strategy.extended.worker_devices))
        batches = [batch(replica, step) for step in range(4) for replica in replicas]
        return tf.data.Dataset.from_tensor_slices(batches)

    @tf.function
    def step(x):
        return strategy.reduce("SUM", strategy.run(replica_step, [x]), None)

    for x in strategy.distribute_datasets_from_function(data):
        step(x)


def mirrored():
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    train(tf, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))


def worker(index, *addresses):
    task = {"type": "worker", "index": int(index)}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    import tensorflow as tf

    train(tf, tf.distribute.MultiWorkerMirroredStrategy())


def server(*addresses):
    import tensorflow.compat.v1 as tf

    tf.train.Server({"worker": list(addresses)}, task_index=1).join()


def client(*addresses):
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    own = tf.train.Server({"worker": list(addresses)}, task_index=0)
    w, inputs, losses = tf.Variable(np.ones(3, np.float32)), [], []
    for task in (0, 1):
        with tf.device(f"/job:worker/task:{task}"):
            inputs.append(tf.placeholder(tf.float32, [4, 3]))
            losses.append(tf.reduce_sum(tf.square(inputs[-1] * w)))
    update = tf.train.GradientDescentOptimizer(0.01).minimize(tf.add_n(losses))
    with tf.Session(own.target) as session:
        session.run(w.initializer)
        for step in range(4):
            session.run(update, {x: batch(task, step) for task, x in enumerate(inputs)})


if __name__ == "__main__":
    with nbtfdbg.record() as recording:
        globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps([[f.op_type, f.step, f.replica, f.message] for f in recording.findings]))
