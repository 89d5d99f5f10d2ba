// The XLA FFI handler that runs the convolutions of pyconv.jax.
//
// The attributes of a custom call describe its convolution in full, so an executable is valid in any process. XLA
// instantiates each call when it compiles or loads the executable, and destroys the instance, with its plan, with that.
#ifndef PC_XLA_HANDLER_H
#define PC_XLA_HANDLER_H

#include <stdbool.h>

#include "xla_ffi.h"

#pragma GCC visibility push(hidden)

typedef enum { PC_XLA_FORWARD, PC_XLA_GRAD_INPUT, PC_XLA_GRAD_WEIGHT, PC_XLA_KERNEL_COUNT } pc_xla_kernel;

// Must precede the first call of the handler. Returns false if it is out of memory.
bool pc_xla_initialize(void);

// The handler of the metadata query, the instantiate stage and the execute stage.
xla_error *pc_xla_handle_call(xla_call_frame *frame);

// The number of completed runs of `kernel` since the last reset.
int64_t pc_xla_get_run_count(pc_xla_kernel kernel);
void pc_xla_reset_run_counts(void);

int64_t pc_xla_get_instance_count(void);

#pragma GCC visibility pop

#endif
