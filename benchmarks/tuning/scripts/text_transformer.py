"""One transformer block that classifies short texts."""

import keras
import numpy as np
from keras import layers


class Block(layers.Layer):
    def __init__(self, width):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, width // 2)
        self.mlp = keras.Sequential([layers.Dense(2 * width, "relu"), layers.Dense(width)])
        self.norms = [layers.LayerNormalization(), layers.LayerNormalization()]
        self.dropout = layers.Dropout(0.1)

    def call(self, x):
        x = self.norms[0](x + self.dropout(self.attention(x, x)))
        return self.norms[1](x + self.mlp(x))


texts = np.random.randint(8000, size=(16_000, 64))
topics = np.random.randint(4, size=len(texts))

model = keras.Sequential(
    [
        layers.Embedding(8000, 32),
        Block(32),
        layers.GlobalAveragePooling1D(),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(texts, topics, epochs=8)
