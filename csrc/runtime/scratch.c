#include "runtime/scratch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_DEPTH = 12, HUGE_PAGE_BYTES = 2 << 20, MAX_RETAINED_BYTES = 64 << 20 };

typedef struct {
    void *data;
    size_t capacity;
} allocation;

typedef struct {
    int depth;
    allocation allocations[MAX_DEPTH];
} scratch_stack;

static pthread_key_t stack_key;
static bool has_stack_key;

static void destroy_stack(void *pointer) {
    scratch_stack *stack = pointer;
    for (int i = 0; i < MAX_DEPTH; i++)
        free(stack->allocations[i].data);
    free(stack);
}

__attribute__((constructor)) static void create_stack_key(void) {
    has_stack_key = !pthread_key_create(&stack_key, destroy_stack);
}

static scratch_stack *get_thread_stack(void) {
    if (!has_stack_key)
        return NULL;
    scratch_stack *stack = pthread_getspecific(stack_key);
    if (stack)
        return stack;
    stack = calloc(1, sizeof *stack);
    if (stack && pthread_setspecific(stack_key, stack)) {
        free(stack);
        return NULL;
    }
    return stack;
}

// A huge page is also contiguous in the L2 cache, where small pages map to random sets and conflict.
static size_t get_alignment(size_t bytes) { return bytes >= HUGE_PAGE_BYTES / 8 ? HUGE_PAGE_BYTES : PC_CACHE_LINE; }

void *pc_allocate(size_t bytes) {
    const size_t alignment = get_alignment(bytes);
    const size_t capacity = pc_round_up(pc_max(bytes, 1), alignment);
    void *data;
    if (posix_memalign(&data, alignment, capacity))
        return NULL;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE_BYTES)
        madvise(data, capacity, MADV_HUGEPAGE);
#endif
    return data;
}

void *pc_acquire_scratch(size_t bytes) {
    scratch_stack *stack = get_thread_stack();
    if (!stack || stack->depth == MAX_DEPTH)
        return NULL;
    allocation *top = &stack->allocations[stack->depth];
    if (!top->data || top->capacity < bytes) {
        free(top->data);
        top->capacity = pc_round_up(bytes, get_alignment(bytes));
        top->data = pc_allocate(bytes);
        if (!top->data)
            return NULL;
    }
    stack->depth++;
    return top->data;
}

void pc_release_scratch(void) {
    scratch_stack *stack = pthread_getspecific(stack_key);
    PC_ASSERT(stack && stack->depth > 0);
    allocation *top = &stack->allocations[--stack->depth];
    if (top->capacity > MAX_RETAINED_BYTES) {
        free(top->data);
        top->data = NULL;
    }
}
