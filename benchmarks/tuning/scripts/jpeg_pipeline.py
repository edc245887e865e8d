"""Photos that `tf.data` decodes and shrinks."""

import keras
import tensorflow as tf
from keras import layers

photos = [
    tf.io.encode_jpeg(tf.cast(tf.random.uniform((160, 160, 3), 0, 255), "uint8")) for _ in range(64)
]


def load(photo, label):
    image = tf.image.resize(tf.io.decode_jpeg(photo, channels=3), (32, 32))
    return tf.image.random_flip_left_right(image) / 255, label


dataset = tf.data.Dataset.from_tensor_slices((photos * 200, [i % 5 for i in range(12_800)]))
dataset = dataset.shuffle(1000).map(load).batch(32)

model = keras.Sequential(
    [
        keras.Input((32, 32, 3)),
        layers.Conv2D(16, 3, strides=2),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2D(32, 3, strides=2, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(5),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(dataset, epochs=8, callbacks=[keras.callbacks.TensorBoard("tensorboard")])
