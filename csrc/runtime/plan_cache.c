#include "runtime/plan_cache.h"

#include <stdlib.h>

// Neither struct has padding, so that keys compare as bytes.
typedef struct {
    int16_t is_present, type, is_swapped, misalignment;
    int64_t shape[5], strides[5];
} operand_key;

typedef struct {
    operand_key operands[PC_MAX_OPERANDS];
    int32_t flags, thread_count;
} plan_key;

typedef struct pc_plan_entry {
    plan_key key;
    void *plan;
} plan_entry;

static plan_key make_key(const pc_call *call, int thread_count) {
    plan_key key = {.flags = call->flags, .thread_count = thread_count};
    for (int i = 0; i < PC_MAX_OPERANDS; i++) {
        const pyconv_tensor *tensor = call->operands[i];
        if (!tensor)
            continue;
        operand_key *operand = &key.operands[i];
        operand->is_present = true;
        operand->type = tensor->type;
        operand->is_swapped = tensor->swapped;
        operand->misalignment = (uintptr_t)tensor->data % sizeof(double);
        memcpy(operand->shape, tensor->shape, sizeof operand->shape);
        memcpy(operand->strides, tensor->strides, sizeof operand->strides);
    }
    return key;
}

static const void *find_plan(pc_plan_cache *cache, const plan_key *key) {
    for (int i = 0; i < PC_PLAN_SLOTS; i++) {
        const plan_entry *entry = atomic_load_explicit(&cache->slots[i], memory_order_acquire);
        if (!entry)
            break;
        if (!memcmp(&entry->key, key, sizeof *key))
            return entry->plan;
    }
    return NULL;
}

// Returns whether the cache took ownership of `plan`.
static bool insert_plan(pc_plan_cache *cache, const plan_key *key, void *plan) {
    plan_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return false;
    *entry = (plan_entry){.key = *key, .plan = plan};
    for (int i = 0; i < PC_PLAN_SLOTS; i++) {
        plan_entry *occupant = NULL;
        if (atomic_compare_exchange_strong(&cache->slots[i], &occupant, entry))
            return true;
        if (!memcmp(&occupant->key, key, sizeof *key))
            break; // another thread was first
    }
    free(entry);
    return false;
}

pyconv_status pc_run_call(pc_plan_cache *cache, const pc_call *call, const pyconv_runtime *runtime) {
    static const pyconv_runtime serial_runtime = {.threads = 1};
    if (!runtime)
        runtime = &serial_runtime;
    const plan_key key = make_key(call, runtime->threads);
    const void *cached_plan = cache ? find_plan(cache, &key) : NULL;
    if (cached_plan)
        return call->op->run(cached_plan, call->problem, runtime);

    void *plan;
    PC_TRY(call->op->create_plan(call->problem, call->config, runtime->threads, &plan));
    const pyconv_status status = call->op->run(plan, call->problem, runtime);
    if (!cache || !insert_plan(cache, &key, plan))
        free(plan);
    return status;
}

void pc_clear_plan_cache(pc_plan_cache *cache) {
    for (int i = 0; i < PC_PLAN_SLOTS; i++) {
        plan_entry *entry = atomic_exchange(&cache->slots[i], NULL);
        if (entry)
            free(entry->plan);
        free(entry);
    }
}
