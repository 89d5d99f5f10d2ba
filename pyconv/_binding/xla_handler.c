#include <Python.h>

#include <stdatomic.h>

#include "runtime/interrupt.h"
#include "thread_count.h"
#include "xla_handler.h"
#include "xla_signals.h"

enum { X, WEIGHT, Y, ROLE_COUNT };
enum { TENSOR_RANK = 5, LOCK_TIMEOUT_MICROSECONDS = 20000 };

// The roles of each kernel's two inputs and its result.
static const int BUFFER_ROLES[PC_XLA_KERNEL_COUNT][ROLE_COUNT] = {{X, WEIGHT, Y}, {Y, WEIGHT, X}, {Y, X, WEIGHT}};

// Each attribute is an array of int64, which pyconv/jax/_custom_call.py writes.
typedef struct {
    int64_t shape[TENSOR_RANK];
    int64_t strides[TENSOR_RANK]; // in bytes, before the reversal
    int64_t is_reversed;          // on the spatial axes
} buffer_layout;

typedef struct {
    int64_t kernel, item_size, groups, algorithm, precision, is_channels_last;
} call_options;

typedef struct {
    call_options options;
    buffer_layout layouts[ROLE_COUNT];
    pyconv_conv *plan;
} call_instance;

static int64_t instance_type_id;
static _Atomic int64_t instance_count, run_counts[PC_XLA_KERNEL_COUNT];

// XLA runs independent calls concurrently, but the thread pool serves one caller, and leaves another to run on one
// thread. Waiting for the pool is faster. Unlike a pthread mutex, this lock has a timeout on every system.
static PyThread_type_lock thread_pool_lock;

bool pc_xla_initialize(void) {
    if (!thread_pool_lock)
        thread_pool_lock = PyThread_allocate_lock();
    return thread_pool_lock != NULL;
}

int64_t pc_xla_get_run_count(pc_xla_kernel kernel) { return run_counts[kernel]; }

void pc_xla_reset_run_counts(void) {
    for (int kernel = 0; kernel < PC_XLA_KERNEL_COUNT; kernel++)
        run_counts[kernel] = 0;
}

int64_t pc_xla_get_instance_count(void) { return instance_count; }

// ---- Errors

__attribute__((format(printf, 3, 4))) static xla_error *create_error(const xla_call_frame *frame, int code,
                                                                     const char *format, ...) {
    char message[256];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    xla_error_arguments arguments = {{sizeof arguments}, message, code};
    return frame->api->create_error(&arguments);
}

static xla_error *convert_status(const xla_call_frame *frame, pyconv_status status) {
    if (status == PYCONV_OK)
        return NULL;
    if (status == PC_INTERRUPTED)
        return create_error(frame, XLA_CANCELLED, "pyconv: a signal interrupted the convolution");
    int code = status == PYCONV_NO_MEMORY ? XLA_RESOURCE_EXHAUSTED : XLA_INVALID_ARGUMENT;
    return create_error(frame, code, "pyconv: %s", pyconv_status_text(status));
}

static xla_error *check_abi(const xla_call_frame *frame) {
    const xla_version *version = &frame->api->version;
    if (version->major != XLA_MAJOR_VERSION || version->minor < XLA_MINOR_VERSION)
        return create_error(frame, XLA_FAILED_PRECONDITION,
                            "pyconv: jaxlib has XLA FFI version %d.%d, expected %d.%d or a later minor version",
                            version->major, version->minor, XLA_MAJOR_VERSION, XLA_MINOR_VERSION);
    if (frame->header.struct_size < sizeof *frame || frame->api->header.struct_size < sizeof *frame->api)
        return create_error(
            frame, XLA_FAILED_PRECONDITION,
            "pyconv: XLA's call frame and API have struct_size %zu and %zu, expected at least %zu and %zu",
            frame->header.struct_size, frame->api->header.struct_size, sizeof *frame, sizeof *frame->api);
    return NULL;
}

// ---- Instances

static void destroy_instance(void *state) {
    call_instance *instance = state;
    pyconv_conv_destroy(instance->plan);
    free(instance);
    instance_count--;
}

// XLA sends this query when the handler is registered. The type is registered here because `register_ffi_type` may be
// postponed until after that.
static xla_error *write_metadata(const xla_call_frame *frame, xla_metadata *metadata) {
    static const char NAME[] = "pyconv_call_instance";
    static const xla_type_info TYPE_INFO = {{sizeof TYPE_INFO}, destroy_instance};
    xla_type_arguments arguments = {{sizeof arguments}, {NAME, sizeof NAME - 1}, &instance_type_id, &TYPE_INFO};
    xla_error *error = instance_type_id ? NULL : frame->api->register_type(&arguments);
    metadata->version = (xla_version){{sizeof metadata->version}, XLA_MAJOR_VERSION, XLA_MINOR_VERSION};
    metadata->traits = 0;
    metadata->state_type_id = instance_type_id;
    return error;
}

static xla_error *read_attribute(const xla_call_frame *frame, const char *name, void *destination, size_t byte_count) {
    const xla_attribute_list *attributes = &frame->attributes;
    const size_t length = byte_count / sizeof(int64_t);
    for (int64_t i = 0; i < attributes->count; i++) {
        const xla_string *key = attributes->names[i];
        const xla_array *array = attributes->values[i];
        if (key->length == strlen(name) && !memcmp(key->data, name, key->length) &&
            attributes->types[i] == XLA_ARRAY_ATTRIBUTE && array->dtype == XLA_INT64 && array->length == length) {
            memcpy(destination, array->data, byte_count);
            return NULL;
        }
    }
    return create_error(frame, XLA_INVALID_ARGUMENT, "pyconv: expected an attribute '%s' of %zu int64 values", name,
                        length);
}

static pyconv_tensor describe_tensor(const call_instance *instance, int role) {
    pyconv_tensor tensor = {.type = instance->options.item_size == sizeof(float) ? PYCONV_FLOAT32 : PYCONV_FLOAT64};
    memcpy(tensor.shape, instance->layouts[role].shape, sizeof tensor.shape);
    memcpy(tensor.strides, instance->layouts[role].strides, sizeof tensor.strides);
    return tensor;
}

// `options` has the windows. An algorithm that does not apply is replaced by the direct one.
static pyconv_status create_plan(call_instance *instance, pyconv_conv_options options) {
    if (instance->options.kernel < 0 || instance->options.kernel >= PC_XLA_KERNEL_COUNT)
        return PYCONV_INVALID;
    const pyconv_tensor x = describe_tensor(instance, X);
    const pyconv_tensor weight = describe_tensor(instance, WEIGHT);
    const pyconv_precision precision = instance->options.precision;
    options.groups = instance->options.groups;
    options.algorithm = instance->options.algorithm;
    options.type = weight.type;
    options.channels_last = instance->options.is_channels_last;
    pyconv_status status = pyconv_conv_create_with_precision(&options, precision, &x, &weight, &instance->plan);
    if (status != PYCONV_UNSUPPORTED)
        return status;
    options.algorithm = PYCONV_DIRECT;
    return pyconv_conv_create_with_precision(&options, precision, &x, &weight, &instance->plan);
}

static xla_state_arguments make_state_arguments(const xla_call_frame *frame, call_instance *instance) {
    return (xla_state_arguments){
        {sizeof(xla_state_arguments)}, frame->context, XLA_INSTANTIATE_STAGE, &instance_type_id, instance};
}

static xla_error *instantiate_call(const xla_call_frame *frame) {
    call_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return convert_status(frame, PYCONV_NO_MEMORY);
    instance_count++;

    pyconv_conv_options options = {0};
    xla_state_arguments arguments = make_state_arguments(frame, instance);
    xla_error *error;
    if ((error = read_attribute(frame, "options", &instance->options, sizeof instance->options)) ||
        (error = read_attribute(frame, "layouts", instance->layouts, sizeof instance->layouts)) ||
        (error = read_attribute(frame, "windows", options.windows, sizeof options.windows)) ||
        (error = convert_status(frame, create_plan(instance, options))) || (error = frame->api->set_state(&arguments)))
        destroy_instance(instance);
    return error;
}

// ---- Execution

// Returns false if `buffer` does not have the type and the element count of the tensor.
static bool view_buffer(const call_instance *instance, int role, const xla_buffer *buffer, pyconv_tensor *tensor) {
    *tensor = describe_tensor(instance, role);
    int64_t tensor_size = 1;
    for (int axis = 0; axis < TENSOR_RANK; axis++)
        tensor_size *= tensor->shape[axis];
    int64_t buffer_size = 1;
    for (int64_t axis = 0; axis < buffer->rank; axis++)
        buffer_size *= buffer->shape[axis];

    int64_t offset = 0;
    for (int axis = 2; instance->layouts[role].is_reversed && axis < TENSOR_RANK; axis++) {
        offset += (tensor->shape[axis] - 1) * tensor->strides[axis];
        tensor->strides[axis] *= -1;
    }
    tensor->data = buffer->data + offset;
    return buffer_size == tensor_size && buffer->dtype == (tensor->type == PYCONV_FLOAT32 ? XLA_FLOAT32 : XLA_FLOAT64);
}

static pyconv_status run_kernel(const call_instance *instance, const pyconv_tensor *tensors,
                                const pyconv_runtime *runtime) {
    const pyconv_conv *plan = instance->plan;
    switch (instance->options.kernel) {
    case PC_XLA_FORWARD:
        return pyconv_conv_run(plan, &tensors[X], &tensors[WEIGHT], NULL, NULL, &tensors[Y], runtime);
    case PC_XLA_GRAD_INPUT:
        return pyconv_conv_grad_input(plan, &tensors[Y], &tensors[WEIGHT], NULL, &tensors[X], runtime);
    default:
        return pyconv_conv_grad_weight(plan, &tensors[Y], &tensors[X], &tensors[WEIGHT], runtime);
    }
}

static pyconv_status run_kernel_on_thread_pool(const call_instance *instance, const pyconv_tensor *tensors) {
    const pyconv_runtime runtime = pc_get_current_runtime();
    bool has_lock = false;
    do {
        if (pc_xla_poll_signals())
            return PC_INTERRUPTED;
        // A suspended kernel holds the lock, and its signal handler may be waiting for this call.
        if (runtime.threads == 1 || pc_xla_is_kernel_suspended())
            break;
        has_lock = PyThread_acquire_lock_timed(thread_pool_lock, LOCK_TIMEOUT_MICROSECONDS, 0) == PY_LOCK_ACQUIRED;
    } while (!has_lock);

    pc_xla_set_interrupt_check();
    const pyconv_status status = run_kernel(instance, tensors, &runtime);
    pc_set_interrupt_check(NULL);
    if (has_lock)
        PyThread_release_lock(thread_pool_lock);
    return status;
}

static xla_error *execute_call(const xla_call_frame *frame) {
    xla_state_arguments arguments = make_state_arguments(frame, NULL);
    xla_error *error = frame->api->get_state(&arguments);
    if (error)
        return error;
    const call_instance *instance = arguments.state;

    if (frame->inputs.count != 2 || frame->results.count != 1)
        return create_error(frame, XLA_INVALID_ARGUMENT,
                            "pyconv: the call has %d inputs and %d results, expected 2 and 1", (int)frame->inputs.count,
                            (int)frame->results.count);
    const xla_buffer *buffers[] = {frame->inputs.buffers[0], frame->inputs.buffers[1], frame->results.buffers[0]};
    pyconv_tensor tensors[ROLE_COUNT];
    for (int i = 0; i < ROLE_COUNT; i++) {
        const int role = BUFFER_ROLES[instance->options.kernel][i];
        if (!view_buffer(instance, role, buffers[i], &tensors[role]))
            return create_error(frame, XLA_INVALID_ARGUMENT,
                                "pyconv: the dtype or size of buffer %d does not match the call's attributes", i);
    }

    const pyconv_status status = run_kernel_on_thread_pool(instance, tensors);
    if (status == PYCONV_OK)
        run_counts[instance->options.kernel]++;
    return convert_status(frame, status);
}

xla_error *pc_xla_handle_call(xla_call_frame *frame) {
    xla_error *error = check_abi(frame);
    if (error)
        return error;
    const xla_extension *extension = frame->header.extension;
    if (extension && extension->type == XLA_METADATA_EXTENSION)
        return write_metadata(frame, extension->metadata);
    return frame->stage == XLA_INSTANTIATE_STAGE ? instantiate_call(frame) : execute_call(frame);
}
