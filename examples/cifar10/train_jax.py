"""Train a small network on CIFAR-10 with JAX, on every local device.

    python train_jax.py data --checkpoint run.npz

Without GPUs, the CPU stands in for four devices.
"""

import json
import os
import time

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")

import inputs
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

CHANNELS = (3, 32, 64, 128)


def initial_state():
    keys = jax.random.split(jax.random.key(0), 3)
    kernels = [
        jax.nn.initializers.he_normal()(key, (3, 3, before, after))
        for key, before, after in zip(keys, CHANNELS, CHANNELS[1:], strict=False)
    ]
    params = {
        "layers": [(kernel, jnp.zeros(kernel.shape[-1])) for kernel in kernels],
        "head": jnp.zeros((4 * 4 * CHANNELS[-1], 10)),
    }
    zeros = jax.tree.map(jnp.zeros_like, params)
    return {"params": params, "mean": zeros, "square": zeros, "step": jnp.zeros((), jnp.int32)}


def predict(params, x):
    for kernel, bias in params["layers"]:
        x = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        batch, height, width, channels = x.shape
        x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = jax.nn.relu(jax.nn.standardize(x, (1, 2, 3)) + bias)
    return x.reshape(len(x), -1) @ params["head"] / 4


def loss_of(params, batch):
    log_odds = jax.nn.log_softmax(predict(params, batch["image"]))
    return -(log_odds * jax.nn.one_hot(batch["label"], 10)).sum(1).mean()


def train_step(state, batch, rate):
    """One step of Adam. The batch is split among the devices, so JAX averages the gradients over them."""
    print("compiling the training step")  # Python runs only while JAX traces.
    loss, grads = jax.value_and_grad(loss_of)(state["params"], batch)
    step = state["step"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], grads)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, state["square"], grads)
    rate *= jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    params = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), state["params"], mean, square)
    return {"params": params, "mean": mean, "square": square, "step": step}, loss


@jax.jit
def tally(params, batch):
    """How many of the real images are classified rightly, and how many there are."""
    right = predict(params, batch["image"]).argmax(1) == batch["label"]
    return jnp.stack([(right & batch["valid"]).sum(), batch["valid"].sum()])


def save(path, state, data_state):
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, *jax.tree.leaves(state), data=json.dumps(data_state))
    partial.replace(path)


def restore(path, like):
    leaves, structure = jax.tree.flatten(like)
    with np.load(path) as saved:
        return structure.unflatten(saved[f"arr_{i}"] for i in range(len(leaves))), json.loads(
            str(saved["data"])
        )


def main(args):
    mesh = Mesh(np.array(jax.devices()), ["data"])
    by_rows, replicated = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
    train = inputs.training(args.data, args.split, args.batch_size).to_jax(by_rows)

    state = initial_state()
    if args.checkpoint and args.checkpoint.exists():
        state, data_state = restore(args.checkpoint, state)
        train.load_state_dict(data_state)
        print(f"resuming at step {state['step']}")
    state, step = jax.device_put(state, replicated), int(state["step"])
    update = jax.jit(train_step, out_shardings=replicated)
    steps, start, waited = args.epochs * len(train), time.perf_counter(), 0.0

    for epoch in range(step // len(train), args.epochs):
        train.set_epoch(epoch)  # In the epoch that a state was loaded for, this keeps the place.
        batches = iter(train)
        for batch in batches:
            state, loss = update(state, batch, inputs.learning_rate(step, steps))
            loss.block_until_ready()  # So that the time spent waiting for data can be told from the step's.
            step += 1
            if args.checkpoint and (step % args.save_every == 0 or step in (steps, args.stop_at)):
                save(args.checkpoint, state, train.state_dict())
            if step == args.stop_at:
                return
        stats = batches.stats()
        waited += stats.waiting * stats.seconds
        print(f"epoch {epoch}: loss {loss:.3f}", flush=True)
    seconds = time.perf_counter() - start
    print(f"trained on {mesh.size} devices in {seconds:.1f} s, {waited / seconds:.1%} of it waiting for data")

    for split in inputs.evaluation_splits(args):
        batches = inputs.evaluation(args.data, split, args.batch_size).to_jax(by_rows)
        right, count = sum(np.asarray(tally(state["params"], batch)) for batch in batches)
        print(f"{split} accuracy: {right / count:.1%} of {count} images")


if __name__ == "__main__":
    main(inputs.command_line(__doc__).parse_args())
