"""LeNet on MNIST's files, written for MindSpore. It runs on that, or with ``python -m eager.compat``."""

import argparse
import time

import mindspore
import numpy as np
from mindspore import nn
from mindspore.dataset import MnistDataset, transforms, vision
from mindspore.train import Callback, CheckpointConfig, LossMonitor, Model, ModelCheckpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="where the data are; checkpoints go there too")
parser.add_argument("--form", choices=["loop", "model"], default="loop")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--graph", action="store_true", help="use graph mode")
options = parser.parse_args()
mindspore.set_context(mode=mindspore.GRAPH_MODE if options.graph else mindspore.PYNATIVE_MODE)


def batches(usage):
    digits = MnistDataset(options.folder, usage, shuffle=False)
    steps = [vision.Resize((32, 32)), vision.Rescale(1 / 255, 0), vision.Normalize([0.13], [0.31]), vision.HWC2CHW()]
    digits = digits.map(steps, "image").map(transforms.TypeCast(mindspore.int32), "label")
    return digits.batch(64, drop_remainder=usage == "train")


class LeNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.Conv2d(6, 16, 5, pad_mode="valid")
        self.relu, self.pool, self.flatten = nn.ReLU(), nn.MaxPool2d(kernel_size=2, stride=2), nn.Flatten()
        self.head = nn.SequentialCell(nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, 10))

    def construct(self, x):
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        return self.head(self.flatten(x))


net, generator = LeNet(), np.random.default_rng(0)
for parameter in net.trainable_params():  # the same weights wherever it runs
    spread = np.sqrt(2 / np.prod(parameter.shape[1:])) if parameter.ndim > 1 else 0
    parameter.set_data(mindspore.Tensor(generator.normal(0, spread, parameter.shape), mindspore.float32))
loss_fn, optimizer = nn.CrossEntropyLoss(), nn.Momentum(net.trainable_params(), 0.01, 0.9)
train, test, ends = batches("train"), batches("test"), []


def forward(images, labels):
    logits = net(images)
    return loss_fn(logits, labels), logits


gradient = mindspore.value_and_grad(forward, None, optimizer.parameters, has_aux=True)


def step(images, labels):
    (loss, _), grads = gradient(images, labels)
    optimizer(grads)
    return loss


def in_a_loop():
    train_step = mindspore.jit(step) if options.graph else step
    net.set_train()
    for epoch in range(options.epochs):
        for number, (images, labels) in enumerate(train.create_tuple_iterator(), 1):
            print(f"epoch: {epoch + 1} step: {number}, loss is {train_step(images, labels).asnumpy():.7f}")
            ends.append(time.perf_counter())
    mindspore.save_checkpoint(net, f"{options.folder}/lenet.ckpt")
    twin = LeNet()
    mindspore.load_param_into_net(twin, mindspore.load_checkpoint(f"{options.folder}/lenet.ckpt"))
    hits = [(twin(images).argmax(1) == labels).asnumpy() for images, labels in test.create_tuple_iterator()]
    return np.concatenate(hits).mean()


class Clock(Callback):
    def on_train_step_end(self, run_context):
        ends.append(time.perf_counter())


def as_a_model():
    model = Model(net, loss_fn=loss_fn, optimizer=optimizer, metrics={"accuracy"})
    saving = ModelCheckpoint("lenet", options.folder, CheckpointConfig(train.get_dataset_size(), keep_checkpoint_max=2))
    model.train(options.epochs, train, callbacks=[LossMonitor(), saving, Clock()])
    return model.eval(test)["accuracy"]


print(f"accuracy: {(in_a_loop if options.form == 'loop' else as_a_model)():.4f}")
print(f"ms a step: {1000 * np.mean(np.diff(ends)[5:]):.3f}")
