"""The tests of `pyconv.jax` that need their own interpreter: Keras, several devices, caches, signals and exit."""

import importlib.util

import pytest

from support.subprocesses import run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


@pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="needs Keras")
def test_keras_training_matches_xla(tmp_path):
    code = """
        import keras, numpy as np, pyconv.jax
        from keras import layers
        from support.random_data import make_striped_images

        images, labels = make_striped_images(256)
        model = keras.Sequential([
            keras.Input((16, 16, 3)),
            layers.Conv2D(8, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.DepthwiseConv2D(3, strides=2, padding="same", activation="relu"),
            layers.Conv2DTranspose(8, 2, strides=2),
            layers.Flatten(),
            layers.Dense(2, activation="softmax"),
        ])

        def train_model():
            rng = np.random.default_rng(1)
            model.set_weights([rng.normal(0, 0.2, weight.shape) for weight in model.weights])
            model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
            return model.fit(images, labels, batch_size=32, epochs=4, shuffle=False, verbose=0).history

        expected = train_model()
        pyconv.jax.enable()
        history = train_model()

        step_count = 4 * 256 // 32
        counts = {"forward": 3 * step_count, "grad_input": 2 * step_count, "grad_weight": 3 * step_count}
        assert pyconv.jax.stats() == {"handled": counts, "fallback": {}}, pyconv.jax.stats()
        np.testing.assert_allclose(history["loss"], expected["loss"], rtol=1e-2)
        assert history["accuracy"][-1] > 0.95, history
    """
    run_python(code, KERAS_BACKEND="jax", KERAS_HOME=str(tmp_path))


def test_several_devices_match_xla():
    code = """
        from functools import partial
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from support.jax_backend import *
        from support.random_data import random_normal

        def compute_gradients(x, weight):
            layer = partial(convolve, stride=2, feature_group_count=2, dimension_numbers=None)
            return jax.grad(lambda x, weight: (layer(x, weight) ** 2).sum(), (0, 1))(x, weight)

        def map_over_batch(mesh, **options):
            specs = (P("a"), P())
            return jax.jit(jax.shard_map(compute_gradients, mesh=mesh, in_specs=specs, out_specs=specs, **options))

        def assert_falls_back(function, *arguments):
            expected = function(*arguments)
            with backend.enabled():
                actual, stats = run_with_stats(function, *arguments)
            assert stats == {"handled": {}, "fallback": {("conv_general_dilated", "sharded arrays"): 3}}, stats
            assert_trees_close(actual, expected)

        def get_counts(device_count):
            return dict.fromkeys(["forward", "grad_input", "grad_weight"], device_count)

        x, weight = random_normal((4, 4, 6, 6)), random_normal((6, 2, 3, 3))
        second_device_x = jax.device_put(x, jax.devices()[1])
        assert compare_with_xla(jax.jit(compute_gradients), second_device_x, weight) == get_counts(1)
        assert compare_with_xla(jax.pmap(compute_gradients, in_axes=(0, None)), x[:, None], weight) == get_counts(4)

        mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
        sharded_x = jax.device_put(x, NamedSharding(mesh, P("a")))
        assert compare_with_xla(map_over_batch(mesh), sharded_x, weight) == get_counts(4)
        assert_falls_back(map_over_batch(mesh, axis_names={"a"}), sharded_x, weight)
        assert_falls_back(jax.jit(compute_gradients), sharded_x, weight)

        # Four spatial axes put the most operations around the custom call.
        x, weight = random_normal((4, 4, 3, 3, 3, 3)), random_normal((6, 2, 2, 2, 2, 2))
        assert compare_with_xla(map_over_batch(mesh), x, weight) == get_counts(4)
        with jax.set_mesh(jax.make_mesh((1,), ("a",), (AxisType.Explicit,))):
            layer = partial(convolve, dimension_numbers=None, feature_group_count=2, out_sharding=P("a"))
            assert compare_with_xla(jax.jit(layer), jax.device_put(x, P("a")), weight) == {"forward": 1}
    """
    run_python(code, JAX_NUM_CPU_DEVICES="4")


def test_executable_from_persistent_cache_computes_its_own_convolution(tmp_path):
    code = """
        import os, jax, numpy as np, pyconv, pyconv.jax
        from support.random_data import random_normal

        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        x, weight = random_normal((1, 2, 9)), random_normal((3, 2, 2))
        padding = [(int(os.environ["BEFORE"]), 1 - int(os.environ["BEFORE"]))]
        pyconv.jax.enable()
        y = jax.lax.conv_general_dilated(x, weight, (1,), padding)
        np.testing.assert_array_equal(y, pyconv.conv1d(x, weight, padding=padding))
        print(events.count("/jax/compilation_cache/cache_hits"))
    """
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    # Both paddings give the same shapes, so only the attributes distinguish their modules.
    assert [run_python(code, BEFORE=before, **variables).stdout.strip() for before in "010"] == ["0", "0", "1"]


def test_serialized_executable_runs_in_another_process(tmp_path):
    setup = """
        import os, pathlib, pickle
        from jax.experimental import serialize_executable
        from support.jax_backend import *
        from support.random_data import random_normal

        path = pathlib.Path(os.environ["EXECUTABLE_PATH"])
        function = jax.jit(add_gradients(convolve))
        arguments = random_normal((2, 9, 8, 4)), random_normal((3, 3, 4, 4))
    """
    save = """
        backend.enable()
        path.write_bytes(pickle.dumps(serialize_executable.serialize(function.lower(*arguments).compile())))
    """
    load = """
        executable = serialize_executable.deserialize_and_load(*pickle.loads(path.read_bytes()))
        actual, stats = run_with_stats(executable, *arguments)
        assert stats["handled"] == {"forward": 1, "grad_input": 1, "grad_weight": 1}, stats
        assert_trees_close(actual, function(*arguments))
    """
    for code in save, load:
        run_python(setup + code, EXECUTABLE_PATH=str(tmp_path / "executable.pickle"))


def test_interrupt_leaves_backend_usable_and_exit_is_clean():
    code = """
        import signal, jax, numpy as np, pytest, pyconv.jax

        def convolve(x, weight):
            return jax.lax.conv(x, weight, (1, 1), "VALID")

        pyconv.set_num_threads(2)
        pyconv.jax.enable(algorithm="direct")
        x, weight = np.ones((1, 1, 3000, 3000), "f4"), np.ones((1, 1, 1000, 1000), "f4")
        long_call = jax.jit(convolve).lower(x, weight).compile()
        arguments = jax.block_until_ready(jax.device_put((x, weight)))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            long_call(*arguments).block_until_ready()
        assert not pyconv.jax.stats()["handled"]

        # After its first call, a jitted function is dispatched from C++, and mostly runs kernels on this thread.
        x, weight = jax.device_put((x[..., :500, :500], weight[..., :3, :3]))
        short_call = jax.jit(lambda x, weight: convolve(convolve(x, weight), weight))
        short_call(x, weight)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while True:
                short_call(x, weight).block_until_ready()

        # A long loop of short kernels is aborted.
        def convolve_repeatedly(x, weight):
            return jax.lax.fori_loop(0, 2**31 - 1, lambda _, x: convolve(x, weight), x)

        loop_arguments = jax.block_until_ready((x[..., :8, :8], weight[..., :1, :1]))
        long_loop = jax.jit(convolve_repeatedly).lower(*loop_arguments).compile()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            long_loop(*loop_arguments).block_until_ready()

        # A signal handler may run a kernel while another is suspended, and may raise any exception.
        def raise_timeout(*_):
            raise TimeoutError(float(short_call(x, weight)[0, 0, 0, 0]))

        signal.signal(signal.SIGALRM, raise_timeout)
        long_call = jax.jit(lambda x, weight: convolve(x, weight)).lower(*arguments).compile()
        with pytest.raises(TimeoutError, match="81"):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            long_call(*arguments).block_until_ready()
        assert convolve(x, weight)[0, 0, 0, 0] == 9

        # The interpreter exits without waiting for this result, whose input XLA computes asynchronously.
        y = convolve(jax.lax.fori_loop(0, 50, lambda _, x: jax.numpy.sin(x), x), weight)
    """
    run_python(code)
