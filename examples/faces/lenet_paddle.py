"""LeNet on MNIST's files, written for Paddle. It runs on that, or with ``python -m eager.compat``."""

import argparse
import time

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.vision.transforms import Normalize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="where the data are; checkpoints go there too")
parser.add_argument("--form", choices=["loop", "model"], default="loop")
parser.add_argument("--epochs", type=int, default=4)
options = parser.parse_args()


def digits(name):
    paths = f"{options.folder}/{name}-images-idx3-ubyte.gz", f"{options.folder}/{name}-labels-idx1-ubyte.gz"
    return paddle.vision.datasets.MNIST(*paths, transform=Normalize(mean=[127.5], std=[127.5], data_format="CHW"))


net, generator = paddle.vision.models.LeNet(num_classes=10), np.random.default_rng(0)
for parameter in net.parameters():  # the same weights wherever it runs
    inputs = {1: np.inf, 2: parameter.shape[0], 4: np.prod(parameter.shape[1:])}[parameter.ndim]
    parameter.set_value(generator.normal(0, np.sqrt(1 / inputs), parameter.shape).astype("float32"))
schedule = paddle.optimizer.lr.StepDecay(0.001, step_size=15, gamma=0.9)
optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())
train, test, ends = digits("train"), digits("t10k"), []


def report(loss):
    print(f"step: {len(ends) + 1}, loss is {loss:.7f}")
    ends.append(time.perf_counter())


def in_a_loop():
    np.random.seed(0)
    loader = paddle.io.DataLoader(train, batch_size=64, shuffle=True, drop_last=True)
    net.train()
    for _ in range(options.epochs):
        for images, labels in loader():
            loss = F.cross_entropy(net(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()
            report(loss.item())
    paddle.save(net.state_dict(), f"{options.folder}/lenet.pdparams")
    paddle.save(optimizer.state_dict(), f"{options.folder}/lenet.pdopt")
    twin = paddle.vision.models.LeNet()
    twin.set_state_dict(paddle.load(f"{options.folder}/lenet.pdparams"))
    twin.eval()
    with paddle.no_grad():
        images, labels = next(iter(paddle.io.DataLoader(test, batch_size=len(test))))
        return paddle.metric.accuracy(twin(images), labels).item()


class Report(paddle.callbacks.Callback):
    def on_train_batch_end(self, step, logs=None):
        report(logs["loss"][0])


def as_a_model():
    model = paddle.Model(net)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(train, epochs=options.epochs, batch_size=64, drop_last=True, verbose=0, callbacks=[Report()])
    model.save(f"{options.folder}/model")
    model.load(f"{options.folder}/model")
    return model.evaluate(test, batch_size=64, verbose=0)["acc"]


print(f"accuracy: {(in_a_loop if options.form == 'loop' else as_a_model)():.4f}")
print(f"ms a step: {1000 * np.mean(np.diff(ends)[5:]):.3f}")
