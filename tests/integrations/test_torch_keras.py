"""Keras 3 on its PyTorch backend runs on pyconv after `pyconv.torch.enable()`."""

import importlib.util

import pytest

from support.subprocesses import run_python


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["keras", "torch"])), reason="needs Keras and PyTorch")
def test_keras_training_matches_pytorch(tmp_path):
    # A subprocess is needed because Keras selects its backend once, on import.
    code = """
        import keras, numpy as np, pyconv.torch
        from keras import layers
        from support.random_data import make_striped_images

        images, labels = make_striped_images(256)

        def train_model():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([
                keras.Input((16, 16, 3)),
                layers.Conv2D(8, 3, padding="same", activation="relu"),
                layers.MaxPooling2D(),
                layers.DepthwiseConv2D(3, strides=2, padding="same", activation="relu"),
                layers.Conv2DTranspose(8, 2, strides=2),
                layers.AveragePooling2D(2),
                layers.Flatten(),
                layers.Dense(2, activation="softmax"),
            ])
            model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
            return model.fit(images, labels, batch_size=32, epochs=3, shuffle=False, verbose=0).history

        expected = train_model()
        pyconv.torch.enable()
        history = train_model()

        stats = pyconv.torch.stats()
        assert not stats["fallback"], stats
        step_count = 3 * 256 // 32
        assert stats["handled"]["convolution_backward"] == 3 * step_count, stats
        assert stats["handled"]["max_pool2d_with_indices_backward"] == step_count, stats
        assert stats["handled"]["avg_pool2d_backward"] == step_count, stats
        np.testing.assert_allclose(history["loss"], expected["loss"], rtol=1e-2)
        assert history["accuracy"][-1] > 0.95, history
    """
    run_python(code, KERAS_BACKEND="torch", KERAS_HOME=str(tmp_path))
