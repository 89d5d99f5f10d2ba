// Calls every function of C interface 1.0, for test_c_interface_1_0.py. Arrays are 5-D, and float64 or int64.
// The options use the last constant of each enum, so that a constant inserted before it changes a result.
#include "pyconv_import.h"

// A PyArg_ParseTuple converter. The argument tuple keeps the array, and so its data, alive during the call.
static int convert_tensor(PyObject *array, void *address) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_RECORDS_RO))
        return 0;
    const bool is_valid = buffer.ndim == 5 && buffer.itemsize == 8;
    if (is_valid) {
        pyconv_tensor *tensor = address;
        *tensor = (pyconv_tensor){.data = buffer.buf, .type = buffer.format[0] == 'd' ? PYCONV_FLOAT64 : PYCONV_INT64};
        for (int axis = 0; axis < 5; axis++) {
            tensor->shape[axis] = buffer.shape[axis];
            tensor->strides[axis] = buffer.strides[axis];
        }
    } else {
        PyErr_Format(PyExc_TypeError, "ndim is %d and itemsize is %zd, expected 5 and 8", buffer.ndim, buffer.itemsize);
    }
    PyBuffer_Release(&buffer);
    return is_valid;
}

#define TENSOR(name) convert_tensor, &(name)

// Returns None for PYCONV_OK, and raises RuntimeError otherwise.
static PyObject *check_status(pyconv_status status) {
    if (status == PYCONV_OK)
        Py_RETURN_NONE;
    return PyErr_Format(PyExc_RuntimeError, "status %d: %s", (int)status, pyconv_status_text(status));
}

// ---- Threads and instruction sets

static PyObject *get_thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLong(pyconv_current_runtime().threads);
}

static PyObject *get_isa_name(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index;
    if (!PyArg_ParseTuple(arguments, "i", &index))
        return NULL;
    return Py_BuildValue("z", pyconv_isa_name(index));
}

static PyObject *get_isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyUnicode_FromString(pyconv_get_isa());
}

static PyObject *set_isa(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    return check_status(pyconv_set_isa(name));
}

static PyObject *spin_arithmetic(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int round_count;
    if (!PyArg_ParseTuple(arguments, "i", &round_count))
        return NULL;
    return PyFloat_FromDouble(pyconv_spin_arithmetic(PYCONV_FLOAT32, round_count));
}

// ---- Convolution

static const pyconv_conv_options conv_options = {
    .windows = {{.kernel = 1, .stride = 1, .dilation = 1},
                {.kernel = 3, .stride = 1, .dilation = 2, .before = 1, .after = 2},
                {.kernel = 2, .stride = 1, .dilation = 1, .before = 3, .after = 0}},
    .groups = 2,
    .padding_mode = PYCONV_CIRCULAR,
    .algorithm = PYCONV_FFT,
    .type = PYCONV_FLOAT64,
    .cached = true,
};

static PyObject *describe_conv(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pyconv_tensor x, weight;
    if (!PyArg_ParseTuple(arguments, "O&O&", TENSOR(x), TENSOR(weight)))
        return NULL;
    // The canary detects a library whose pyconv_conv_info is larger than that of 1.0.
    struct {
        pyconv_conv_info info;
        int64_t canary;
    } result = {.canary = INT64_MIN};
    pyconv_conv *plan = NULL;
    pyconv_status status = pyconv_conv_create(&conv_options, &x, &weight, &plan);
    if (status == PYCONV_OK)
        status = pyconv_conv_describe(plan, &result.info);
    pyconv_conv_destroy(plan);
    if (status != PYCONV_OK)
        return check_status(status);
    if (result.canary != INT64_MIN)
        return PyErr_Format(PyExc_RuntimeError, "pyconv_conv_describe wrote past info");
    const int64_t *shape = result.info.output_shape;
    return Py_BuildValue("(iiiii)in", (int)shape[0], (int)shape[1], (int)shape[2], (int)shape[3], (int)shape[4],
                         (int)result.info.algorithm, (Py_ssize_t)result.info.scratch_bytes);
}

static PyObject *run_conv(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pyconv_tensor x, weight, bias, residual, y;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", TENSOR(x), TENSOR(weight), TENSOR(bias), TENSOR(residual),
                          TENSOR(y)))
        return NULL;
    const pyconv_epilogue epilogue = {.bias = &bias, .residual = &residual, .activation = PYCONV_SILU};
    const pyconv_runtime runtime = pyconv_current_runtime();
    pyconv_cache *cache = NULL;
    pyconv_conv *plan = NULL;
    pyconv_status status = pyconv_cache_create(&cache);
    if (status == PYCONV_OK)
        status = pyconv_conv_create(&conv_options, &x, &weight, &plan);
    // The first run fills the cache, and the second reads it.
    for (int run = 0; run < 2 && status == PYCONV_OK; run++)
        status = pyconv_conv_run(plan, &x, &weight, cache, &epilogue, &y, &runtime);
    pyconv_conv_destroy(plan);
    pyconv_cache_destroy(cache);
    return check_status(status);
}

static PyObject *run_conv_grad(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pyconv_tensor dy, x, weight, dx, dw;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", TENSOR(dy), TENSOR(x), TENSOR(weight), TENSOR(dx), TENSOR(dw)))
        return NULL;
    pyconv_conv_options options = conv_options;
    options.algorithm = PYCONV_AUTO;
    const pyconv_runtime runtime = pyconv_current_runtime();
    pyconv_conv *plan = NULL;
    pyconv_status status = pyconv_conv_create(&options, &x, &weight, &plan);
    if (status == PYCONV_OK)
        status = pyconv_conv_grad_input(plan, &dy, &weight, NULL, &dx, &runtime);
    if (status == PYCONV_OK)
        status = pyconv_conv_grad_weight(plan, &dy, &x, &dw, &runtime);
    pyconv_conv_destroy(plan);
    return check_status(status);
}

// ---- Pooling

static pyconv_pool_options make_pool_options(pyconv_reduction reduction) {
    return (pyconv_pool_options){
        .windows = {{.kernel = 1, .stride = 1, .dilation = 1},
                    {.kernel = 3, .stride = 2, .dilation = 1, .before = 1, .after = 1},
                    {.kernel = 2, .stride = 3, .dilation = 1}},
        .reduction = reduction,
        .count_padding = true,
        .power = 3,
    };
}

static PyObject *run_pool(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int reduction;
    pyconv_tensor x, y;
    pyconv_tensor indices = {.data = NULL};
    if (!PyArg_ParseTuple(arguments, "iO&O&|O&", &reduction, TENSOR(x), TENSOR(y), TENSOR(indices)))
        return NULL;
    const pyconv_pool_options options = make_pool_options(reduction);
    return check_status(pyconv_pool(&options, &x, &y, indices.data ? &indices : NULL, NULL));
}

static PyObject *run_max_pool_grad(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pyconv_tensor dy, indices, dx;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", TENSOR(dy), TENSOR(indices), TENSOR(dx)))
        return NULL;
    const pyconv_pool_options options = make_pool_options(PYCONV_MAX);
    return check_status(pyconv_pool_grad(&options, &dy, &indices, &dx, NULL));
}

// ---- Filters

// A pyconv_parallel_for whose `host` counts its calls.
static void run_tasks_serially(void *host, int count, void (*task)(void *context, int index), void *context) {
    int *call_count = host;
    ++*call_count;
    for (int index = 0; index < count; index++)
        task(context, index);
}

// Returns the number of calls to the host's parallel_for.
static PyObject *run_filter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pyconv_tensor x, y;
    if (!PyArg_ParseTuple(arguments, "O&O&", TENSOR(x), TENSOR(y)))
        return NULL;
    static const double taps[] = {/* depth */ 1, /* height */ 1, 2, 3, /* width */ -1, 0, 4};
    const pyconv_window window = {.kernel = 3, .stride = 1, .dilation = 1, .before = 1, .after = 1};
    const pyconv_filter_options options = {
        .windows = {{.kernel = 1, .stride = 1, .dilation = 1}, window, window},
        .padding_mode = PYCONV_CIRCULAR,
        .terms = 1,
        .taps = taps,
    };
    int call_count = 0;
    const pyconv_runtime runtime = {.threads = 2, .parallel_for = run_tasks_serially, .host = &call_count};
    const pyconv_status status = pyconv_filter(&options, &x, &y, &runtime);
    return status == PYCONV_OK ? PyLong_FromLong(call_count) : check_status(status);
}

// ---- The module

#define METHOD(name) {.ml_name = #name, .ml_meth = name, .ml_flags = METH_VARARGS}
static PyMethodDef methods[] = {
    METHOD(get_thread_count), METHOD(get_isa_name),      METHOD(get_isa),    METHOD(set_isa),
    METHOD(spin_arithmetic),  METHOD(describe_conv),     METHOD(run_conv),   METHOD(run_conv_grad),
    METHOD(run_pool),         METHOD(run_max_pool_grad), METHOD(run_filter), {.ml_name = NULL},
};
static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "extension_1_0", .m_methods = methods};

PyMODINIT_FUNC PyInit_extension_1_0(void) {
    if (pyconv_import())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (PyModule_AddIntMacro(module, PYCONV_API_MAJOR) || PyModule_AddIntMacro(module, PYCONV_API_MINOR) ||
        PyModule_AddIntMacro(module, PYCONV_INVALID) || PyModule_AddIntMacro(module, PYCONV_UNSUPPORTED) ||
        PyModule_AddIntMacro(module, PYCONV_FFT) || PyModule_AddIntMacro(module, PYCONV_MAX) ||
        PyModule_AddIntMacro(module, PYCONV_AVERAGE) || PyModule_AddIntMacro(module, PYCONV_NORM))
        Py_CLEAR(module);
    return module;
}
