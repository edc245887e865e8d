"""The example's models. Each takes the shape of one sample and gives ten logits."""

import keras
from keras import layers

CLASSES = 10


def resnet50(shape):
    return keras.applications.ResNet50(
        weights=None, input_shape=shape, classes=CLASSES, classifier_activation=None
    )


def convnet(shape):
    stack = [keras.Input(shape)]
    for block, filters in enumerate((32, 64, 128), 1):
        stack += [
            layers.Conv2D(filters, 3, padding="same", name=f"conv_{block}"),
            layers.BatchNormalization(name=f"norm_{block}"),
            layers.ReLU(name=f"relu_{block}"),
            layers.MaxPooling2D(name=f"pool_{block}"),
        ]
    stack += [layers.Flatten(name="flatten"), layers.Dense(CLASSES, name="logits")]
    return keras.Sequential(stack, name="convnet")


def mnist_mlp(shape):
    stack = [
        keras.Input(shape),
        layers.Flatten(name="flatten"),
        layers.Dense(512, activation="relu", name="hidden"),
        layers.Dense(CLASSES, name="logits"),
    ]
    return keras.Sequential(stack, name="mnist_mlp")


class Block(layers.Layer):
    def __init__(self, width, heads, **kwargs):
        super().__init__(**kwargs)
        self.attention_norm = layers.LayerNormalization(name="attention_norm")
        self.attention = layers.MultiHeadAttention(heads, width // heads, name="attention")
        self.mlp_norm = layers.LayerNormalization(name="mlp_norm")
        self.expand = layers.Dense(4 * width, activation="gelu", name="expand")
        self.project = layers.Dense(width, name="project")

    def call(self, x):
        normed = self.attention_norm(x)
        x = x + self.attention(normed, normed)
        return x + self.project(self.expand(self.mlp_norm(x)))


def transformer(shape, width=128):
    """A small vision transformer over patches of 4×4 pixels."""
    images = keras.Input(shape, name="images")
    x = layers.Conv2D(width, 4, strides=4, name="patches")(images)
    x = layers.Reshape((-1, width), name="tokens")(x)
    for number in range(1, 5):
        x = Block(width, heads=4, name=f"block_{number}")(x)
    x = layers.GlobalAveragePooling1D(name="pool")(x)
    return keras.Model(images, layers.Dense(CLASSES, name="logits")(x), name="transformer")


MODELS = {model.__name__: model for model in (resnet50, convnet, mnist_mlp, transformer)}
