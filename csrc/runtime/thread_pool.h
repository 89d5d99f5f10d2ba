// pyconv's own thread pool. It is fork-safe: a child process starts new workers.
#pragma once

#include "runtime/common.h"

enum { PC_MAX_THREADS = 256 };

// Runs task(context, 0) on the caller, and submits task(context, i) to one worker each, for 0 < i < thread_count.
// A submission that has not started when the caller finishes is cancelled, so the tasks must steal each other's work.
void pc_run_on_thread_pool(int thread_count, void (*task)(void *context, int i), void *context);
