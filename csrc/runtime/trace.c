#include "runtime/trace.h"

_Atomic(pc_trace_hook *) pc_current_trace_hook;
_Atomic(pc_block_hook *) pc_current_block_hook;
