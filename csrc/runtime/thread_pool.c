#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "runtime/clock.h"

enum { IDLE, SUBMITTED, RUNNING };

// The spin bridges the gap between two layers of a network; waking a blocked thread takes tens of microseconds.
enum { SPIN_NANOSECONDS = 200000, PAUSES_PER_YIELD = 128 };

typedef struct {
    _Alignas(2 * PC_CACHE_LINE) atomic_int state;
    atomic_bool is_blocked;
    void (*task)(void *context, int i);
    void *context;
    pthread_mutex_t mutex;
    pthread_cond_t wakeup;
} pool_worker;

static pool_worker workers[PC_MAX_THREADS]; // index 0 stands for the caller, and is unused
static int started_count = 1;
static atomic_bool is_busy;
static bool has_fork_handler;

static void reset_after_fork(void) {
    started_count = 1;
    is_busy = false;
}

__attribute__((constructor)) static void register_fork_handler(void) {
    has_fork_handler = !pthread_atfork(NULL, NULL, reset_after_fork);
}

// Spins briefly, and returns whether the worker reached `state`. It yields otherwise, in case cores are oversubscribed.
static bool poll_state(pool_worker *worker, int state) {
    for (int i = 0; i < PAUSES_PER_YIELD; i++) {
        if (atomic_load_explicit(&worker->state, memory_order_acquire) == state)
            return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    sched_yield();
    return false;
}

static void wait_for_task(pool_worker *worker) {
    const int64_t deadline = pc_get_nanoseconds() + SPIN_NANOSECONDS;
    while (pc_get_nanoseconds() < deadline)
        if (poll_state(worker, SUBMITTED))
            return;
    pthread_mutex_lock(&worker->mutex);
    worker->is_blocked = true;
    if (worker->state != SUBMITTED)
        pthread_cond_wait(&worker->wakeup, &worker->mutex);
    worker->is_blocked = false;
    pthread_mutex_unlock(&worker->mutex);
}

static void *run_worker(void *argument) {
    pool_worker *worker = argument;
    for (;;) {
        wait_for_task(worker);
        if (!atomic_compare_exchange_strong(&worker->state, &(int){SUBMITTED}, RUNNING))
            continue;
        worker->task(worker->context, worker - workers);
        worker->state = IDLE;
    }
    return NULL;
}

static bool start_worker(pool_worker *worker) {
    *worker = (pool_worker){.mutex = PTHREAD_MUTEX_INITIALIZER, .wakeup = PTHREAD_COND_INITIALIZER};
    // The worker inherits a full signal mask, so that signals go to the host's threads.
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    pthread_t thread;
    const bool started = !pthread_create(&thread, NULL, run_worker, worker);
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

// The stores need no barrier between them, so their cache misses overlap.
static void submit_tasks(int thread_count, void (*task)(void *context, int i), void *context) {
    for (pool_worker *worker = workers + 1; worker < workers + thread_count; worker++) {
        worker->task = task;
        worker->context = context;
        atomic_store_explicit(&worker->state, SUBMITTED, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); // a worker sets `is_blocked` and then reads its state
    for (pool_worker *worker = workers + 1; worker < workers + thread_count; worker++)
        if (worker->is_blocked) {
            pthread_mutex_lock(&worker->mutex);
            pthread_cond_signal(&worker->wakeup);
            pthread_mutex_unlock(&worker->mutex);
        }
}

static void cancel_or_join_task(pool_worker *worker) {
    if (worker->state == SUBMITTED && atomic_compare_exchange_strong(&worker->state, &(int){SUBMITTED}, IDLE))
        return;
    while (!poll_state(worker, IDLE))
        continue;
}

void pc_run_on_thread_pool(int thread_count, void (*task)(void *context, int i), void *context) {
    // While another caller has the pool, the cores are in use anyway.
    if (!has_fork_handler || atomic_exchange(&is_busy, true)) {
        task(context, 0);
        return;
    }
    while (started_count < thread_count && start_worker(&workers[started_count]))
        started_count++;
    const int available_count = pc_min(thread_count, started_count);
    submit_tasks(available_count, task, context);
    task(context, 0);
    for (int i = 1; i < available_count; i++)
        cancel_or_join_task(&workers[i]);
    is_busy = false;
}
