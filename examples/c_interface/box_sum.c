// An extension in C. `box_sum(image, out)` sums each 3×3 neighbourhood of a float32 matrix.
#include "pyconv_import.h"

static pyconv_tensor make_tensor(const Py_buffer *matrix) {
    return (pyconv_tensor){.data = matrix->buf,
                           .type = PYCONV_FLOAT32,
                           .shape = {1, 1, 1, matrix->shape[0], matrix->shape[1]},
                           .strides = {0, 0, 0, matrix->strides[0], matrix->strides[1]}};
}

static PyObject *compute_box_sum(const Py_buffer *image, const Py_buffer *out) {
    if (image->ndim != 2 || out->ndim != 2 || strcmp(image->format, "f") || strcmp(out->format, "f"))
        return PyErr_Format(PyExc_TypeError, "image and out must be float32 matrices");
    static const double taps[] = {1, 1, 1, 1, 1, 1, 1}; // One tap for the depth, and three for each other axis.
    const pyconv_window identity = {.kernel = 1, .stride = 1, .dilation = 1};
    const pyconv_window window = {.kernel = 3, .stride = 1, .dilation = 1, .before = 1, .after = 1};
    const pyconv_filter_options options = {.windows = {identity, window, window}, .terms = 1, .taps = taps};
    const pyconv_tensor x = make_tensor(image);
    const pyconv_tensor y = make_tensor(out);
    const pyconv_runtime runtime = pyconv_current_runtime();

    PyThreadState *state = PyEval_SaveThread();
    const pyconv_status status = pyconv_filter(&options, &x, &y, &runtime);
    PyEval_RestoreThread(state);
    if (status == PYCONV_NO_MEMORY)
        return PyErr_NoMemory();
    if (status != PYCONV_OK)
        return PyErr_Format(PyExc_ValueError, "%s", pyconv_status_text(status));
    Py_RETURN_NONE;
}

static PyObject *box_sum(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *image_object;
    PyObject *out_object;
    PyObject *result = NULL;
    Py_buffer image = {0};
    Py_buffer out = {0};
    if (PyArg_ParseTuple(arguments, "OO", &image_object, &out_object) &&
        !PyObject_GetBuffer(image_object, &image, PyBUF_RECORDS_RO) &&
        !PyObject_GetBuffer(out_object, &out, PyBUF_RECORDS))
        result = compute_box_sum(&image, &out);
    PyBuffer_Release(&image);
    PyBuffer_Release(&out);
    return result;
}

static PyMethodDef methods[] = {{"box_sum", box_sum, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "box_sum", .m_methods = methods};

PyMODINIT_FUNC PyInit_box_sum(void) { return pyconv_import() ? NULL : PyModule_Create(&definition); }
