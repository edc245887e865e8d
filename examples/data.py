"""The example's data, as images between 0 and 1 and integer labels."""

import keras
import numpy as np


def synthetic(model_name, samples):
    shape = (28, 28, 1) if model_name == "mnist_mlp" else (32, 32, 3)
    random = np.random.default_rng(0)
    return random.random((samples, *shape), "float32"), random.integers(10, size=samples)


def cifar10(model_name, samples):
    (images, labels), _ = keras.datasets.cifar10.load_data()
    return images.astype("float32") / 255, labels.ravel()


def mnist(model_name, samples):
    (images, labels), _ = keras.datasets.mnist.load_data()
    images = images[..., None].astype("float32") / 255
    if model_name == "resnet50":  # It takes 32×32 pixels or more.
        images = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
    return images, labels


DATASETS = {dataset.__name__: dataset for dataset in (synthetic, cifar10, mnist)}
