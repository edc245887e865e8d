"""Keyword spotting. A `PyDataset` adds noise to each clip and takes its spectrogram."""

import keras
import numpy as np
from keras import layers


class Clips(keras.utils.PyDataset):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.rng = np.random.default_rng(0)
        self.clips = self.rng.normal(size=(2048, 16_000)).astype("float32")
        self.words = self.rng.integers(10, size=2048)

    def __len__(self):
        return len(self.clips) // 32

    def __getitem__(self, index):
        chosen = slice(32 * index, 32 * index + 32)
        clips = self.clips[chosen] + 0.1 * self.rng.normal(size=(32, 16_000))
        frames = np.lib.stride_tricks.sliding_window_view(clips, 512, axis=1)[:, ::160]
        power = np.abs(np.fft.rfft(frames * np.hanning(512)))[..., :64]
        return np.log1p(power).astype("float32"), self.words[chosen]


model = keras.Sequential(
    [
        layers.Conv1D(32, 5, strides=2, activation="relu"),
        layers.Conv1D(32, 5, strides=2, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(Clips(), epochs=20)
