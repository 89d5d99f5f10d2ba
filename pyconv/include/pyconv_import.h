// Lets a Python extension use pyconv.h with no link step: include this instead, and call pyconv_import() once,
// when the module is initialised. Each function then goes through a table that the installed pyconv exports.
#ifndef PYCONV_IMPORT_H
#define PYCONV_IMPORT_H

#include <Python.h>

#include "pyconv.h"

#ifdef __cplusplus
extern "C" {
#endif

// Within a major version this list only grows, at its end.
#define PYCONV_FUNCTIONS(X)                                                                                            \
    X(status_text)                                                                                                     \
    X(isa_name)                                                                                                        \
    X(get_isa)                                                                                                         \
    X(set_isa)                                                                                                         \
    X(spin_arithmetic)                                                                                                 \
    X(cache_create)                                                                                                    \
    X(cache_destroy)                                                                                                   \
    X(conv_create)                                                                                                     \
    X(conv_destroy)                                                                                                    \
    X(conv_describe)                                                                                                   \
    X(conv_run)                                                                                                        \
    X(conv_grad_input)                                                                                                 \
    X(conv_grad_weight)                                                                                                \
    X(pool)                                                                                                            \
    X(pool_grad)                                                                                                       \
    X(filter)                                                                                                          \
    X(conv_get_method)                                                                                                 \
    X(pool_create)                                                                                                     \
    X(pool_destroy)                                                                                                    \
    X(pool_run)                                                                                                        \
    X(pool_run_grad)                                                                                                   \
    X(filter_create)                                                                                                   \
    X(filter_destroy)                                                                                                  \
    X(filter_run)                                                                                                      \
    X(conv_run_transposed)                                                                                             \
    X(conv_run_extended)                                                                                               \
    X(conv_create_with_precision)

#define PYCONV_FIELD(name) __typeof__(pyconv_##name) *name;
typedef struct {
    int api_major, api_minor;
    // What a Python call from this thread would use, after set_num_threads() and threads(). It needs no GIL.
    pyconv_runtime (*current_runtime)(void);
    PYCONV_FUNCTIONS(PYCONV_FIELD)
} pyconv_function_table;
#undef PYCONV_FIELD

#define PYCONV_CAPSULE "pyconv._pyconv.function_table"

#ifndef PYCONV_OWNS_TABLE // pyconv's own module calls the functions directly

// Weak, so that all of an extension's files share one pointer; hidden, so that each extension has its own.
__attribute__((weak, visibility("hidden"))) const pyconv_function_table *pyconv_table;

// Needs the GIL. Returns 0, or -1 with an exception set.
static inline int pyconv_import(void) {
    // PyCapsule_Import would replace the reason why pyconv cannot be imported with a bare "could not import".
    PyObject *module = PyImport_ImportModule("pyconv");
    if (!module)
        return -1;
    Py_DECREF(module);
    const pyconv_function_table *table = (const pyconv_function_table *)PyCapsule_Import(PYCONV_CAPSULE, 0);
    if (!table)
        return -1;
    if (table->api_major != PYCONV_API_MAJOR || table->api_minor < PYCONV_API_MINOR) {
        PyErr_Format(PyExc_ImportError,
                     "this extension was built for pyconv's C interface %d.%d, but %d.%d is installed: rebuild it",
                     PYCONV_API_MAJOR, PYCONV_API_MINOR, table->api_major, table->api_minor);
        return -1;
    }
    pyconv_table = table;
    return 0;
}

#define pyconv_status_text (pyconv_table->status_text)
#define pyconv_current_runtime (pyconv_table->current_runtime)
#define pyconv_isa_name (pyconv_table->isa_name)
#define pyconv_get_isa (pyconv_table->get_isa)
#define pyconv_set_isa (pyconv_table->set_isa)
#define pyconv_spin_arithmetic (pyconv_table->spin_arithmetic)
#define pyconv_cache_create (pyconv_table->cache_create)
#define pyconv_cache_destroy (pyconv_table->cache_destroy)
#define pyconv_conv_create (pyconv_table->conv_create)
#define pyconv_conv_destroy (pyconv_table->conv_destroy)
#define pyconv_conv_describe (pyconv_table->conv_describe)
#define pyconv_conv_run (pyconv_table->conv_run)
#define pyconv_conv_grad_input (pyconv_table->conv_grad_input)
#define pyconv_conv_grad_weight (pyconv_table->conv_grad_weight)
#define pyconv_pool (pyconv_table->pool)
#define pyconv_pool_grad (pyconv_table->pool_grad)
#define pyconv_filter (pyconv_table->filter)
#define pyconv_conv_get_method (pyconv_table->conv_get_method)
#define pyconv_pool_create (pyconv_table->pool_create)
#define pyconv_pool_destroy (pyconv_table->pool_destroy)
#define pyconv_pool_run (pyconv_table->pool_run)
#define pyconv_pool_run_grad (pyconv_table->pool_run_grad)
#define pyconv_filter_create (pyconv_table->filter_create)
#define pyconv_filter_destroy (pyconv_table->filter_destroy)
#define pyconv_filter_run (pyconv_table->filter_run)
#define pyconv_conv_run_transposed (pyconv_table->conv_run_transposed)
#define pyconv_conv_run_extended (pyconv_table->conv_run_extended)
#define pyconv_conv_create_with_precision (pyconv_table->conv_create_with_precision)

#endif

#ifdef __cplusplus
}
#endif
#endif
