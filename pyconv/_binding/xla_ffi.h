// The part of XLA's FFI that pyconv uses, laid out as in xla/ffi/api/c_api.h, so that the build needs no JAX.
// XLA appends fields in minor versions, and a struct here may omit trailing ones.
#ifndef PC_XLA_FFI_H
#define PC_XLA_FFI_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR_VERSION = 0, XLA_MINOR_VERSION = 6 };
enum { XLA_METADATA_EXTENSION = 1 };
enum { XLA_INSTANTIATE_STAGE = 0 };
enum { XLA_ARRAY_ATTRIBUTE = 1 };
enum { XLA_INT64 = 5, XLA_FLOAT32 = 11, XLA_FLOAT64 = 12 };
enum { XLA_CANCELLED = 1, XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_FAILED_PRECONDITION = 9 };

typedef struct xla_error xla_error;
typedef struct xla_extension xla_extension;

typedef struct {
    size_t struct_size;
    xla_extension *extension;
} xla_header;

typedef struct {
    xla_header header;
    int major, minor;
} xla_version;

typedef struct {
    size_t struct_size;
    xla_version version;
    uint32_t traits;
    int64_t state_type_id;
} xla_metadata;

struct xla_extension {
    size_t struct_size;
    int type;
    xla_extension *next;
    xla_metadata *metadata; // only in XLA_METADATA_EXTENSION
};

typedef struct {
    const char *data;
    size_t length;
} xla_string;

typedef struct {
    int dtype;
    size_t length;
    const void *data;
} xla_array;

typedef struct {
    xla_header header;
    int dtype;
    char *data;
    int64_t rank;
    const int64_t *shape;
} xla_buffer;

typedef struct {
    xla_header header;
    int64_t count;
    const int *types;
    const xla_buffer **buffers;
} xla_buffer_list;

typedef struct {
    xla_header header;
    int64_t count;
    const int *types;
    const xla_string **names;
    const void **values;
} xla_attribute_list;

typedef struct {
    xla_header header;
    const char *message;
    int code;
} xla_error_arguments;

typedef struct {
    xla_header header;
    void (*destroy)(void *state);
} xla_type_info;

typedef struct {
    xla_header header;
    xla_string name;
    int64_t *type_id;
    const xla_type_info *type_info;
} xla_type_arguments;

typedef struct {
    xla_header header;
    void *context;
    int stage;
    int64_t *type_id;
    void *state;
} xla_state_arguments;

typedef struct {
    xla_header header;
    xla_version version;
    void *internal_api;
    xla_error *(*create_error)(xla_error_arguments *arguments);
    void *unused_before_register_type[4];
    xla_error *(*register_type)(xla_type_arguments *arguments);
    void *unused_before_set_state;
    xla_error *(*set_state)(xla_state_arguments *arguments);
    xla_error *(*get_state)(xla_state_arguments *arguments);
} xla_api;

typedef struct {
    xla_header header;
    const xla_api *api;
    void *context;
    int stage;
    xla_buffer_list inputs, results;
    xla_attribute_list attributes;
} xla_call_frame;

#endif
