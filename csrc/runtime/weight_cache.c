#include "runtime/weight_cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/scratch.h"
#include "tensor/tensor.h"

enum {
    UNAVAILABLE = -1,
    SMALL_PACKING_BYTES = 1 << 20, // such a packing takes a free slot at once
    MISS_HISTORY = 2 * PC_MAX_PACKINGS,
    MIN_EARLIER_MISSES = 2, // within that history, for a shape to count as recurring
    MAX_IDLE_LOOKUPS = 64,  // a packing that is unused for longer is freed at the next miss
    CHILD_BUCKET_BITS = 5,
};

// `key` and `data` change only while `user_count` is UNAVAILABLE, under the cache's admission lock.
struct pc_cache_slot {
    atomic_int user_count;
    _Atomic int64_t last_use;
    pc_weight_key key;
    void *data;
};

struct pyconv_cache {
    pc_cache_slot slots[PC_MAX_PACKINGS];
    _Atomic int64_t lookup_count;
    _Atomic uint64_t summaries[PC_DTYPE_COUNT];
    _Atomic pid_t admitting_process; // the admission lock; a child process takes over its parent's
    int64_t miss_count;
    int64_t missed_shapes[MISS_HISTORY][PC_RANK];
    _Atomic(pyconv_cache *) children[1 << CHILD_BUCKET_BITS]; // a hash table of lists that only grow, at their tails

    // Of a child.
    _Atomic(pyconv_cache *) next_sibling;
    pc_child_key key;
    void *weights;
};

pyconv_status pyconv_cache_create(pyconv_cache **cache) {
    if (!cache)
        return PYCONV_INVALID;
    *cache = calloc(1, sizeof **cache);
    if (!*cache)
        return PYCONV_NO_MEMORY;
    for (int i = 0; i < PC_MAX_PACKINGS; i++)
        atomic_init(&(*cache)->slots[i].user_count, UNAVAILABLE);
    return PYCONV_OK;
}

void pyconv_cache_destroy(pyconv_cache *cache) {
    if (!cache)
        return;
    for (int i = 0; i < PC_LENGTH(cache->children); i++) {
        pyconv_cache *child = cache->children[i];
        while (child) {
            pyconv_cache *next_sibling = child->next_sibling;
            pyconv_cache_destroy(child);
            child = next_sibling;
        }
    }
    for (int i = 0; i < PC_MAX_PACKINGS; i++)
        free(cache->slots[i].data);
    free(cache->weights);
    free(cache);
}

void *pc_get_packed_data(const pc_cache_slot *slot) { return slot->data; }

void pc_release_packing(pc_cache_slot *slot) {
    if (slot)
        slot->user_count--;
}

_Atomic uint64_t *pc_get_weight_summary(pyconv_cache *cache, pyconv_type type) { return &cache->summaries[type]; }

static bool try_acquire(pc_cache_slot *slot) {
    int count = slot->user_count;
    while (count != UNAVAILABLE)
        if (atomic_compare_exchange_weak(&slot->user_count, &count, count + 1))
            return true;
    return false;
}

pc_cache_slot *pc_find_packing(pyconv_cache *cache, const pc_weight_key *key) {
    const int64_t now = ++cache->lookup_count;
    for (pc_cache_slot *slot = cache->slots; slot < cache->slots + PC_MAX_PACKINGS; slot++) {
        if (!try_acquire(slot))
            continue;
        if (!memcmp(&slot->key, key, sizeof *key)) {
            atomic_store_explicit(&slot->last_use, now, memory_order_relaxed);
            return slot;
        }
        pc_release_packing(slot);
    }
    return NULL;
}

static void free_data(pc_cache_slot *slot) {
    void *data = slot->data;
    slot->data = NULL; // first, so that a child forked in between cannot free it again
    free(data);
}

// Fails if the slot is in use.
static bool try_evict(pc_cache_slot *slot) {
    int count = 0;
    if (!atomic_compare_exchange_strong(&slot->user_count, &count, UNAVAILABLE) && count != UNAVAILABLE)
        return false;
    free_data(slot);
    return true;
}

// Returns whether the shape recurs.
static bool record_miss(pyconv_cache *cache, const int64_t *shape) {
    int count = 0;
    for (int i = 0; i < MISS_HISTORY; i++)
        count += !memcmp(cache->missed_shapes[i], shape, sizeof *cache->missed_shapes);
    memcpy(cache->missed_shapes[cache->miss_count++ % MISS_HISTORY], shape, sizeof *cache->missed_shapes);
    return count >= MIN_EARLIER_MISSES;
}

static pc_cache_slot *choose_slot(pyconv_cache *cache, const pc_weight_key *key, bool is_small, bool recurs) {
    pc_cache_slot *free_slot = NULL;
    pc_cache_slot *oldest = NULL;
    for (pc_cache_slot *slot = cache->slots; slot < cache->slots + PC_MAX_PACKINGS; slot++) {
        const bool is_idle = cache->lookup_count - slot->last_use > MAX_IDLE_LOOKUPS;
        if ((is_idle || slot->user_count == UNAVAILABLE) && try_evict(slot))
            free_slot = slot;
        else if (!memcmp(&slot->key, key, sizeof *key))
            return NULL; // another thread has just packed it
        else if (!oldest || slot->last_use < oldest->last_use)
            oldest = slot;
    }
    if (free_slot)
        return !oldest || is_small || recurs ? free_slot : NULL;
    return recurs && try_evict(oldest) ? oldest : NULL;
}

pc_cache_slot *pc_admit_packing(pyconv_cache *cache, const pc_weight_key *key, size_t bytes,
                                const int64_t *input_shape) {
    const pid_t process = getpid();
    if (atomic_exchange(&cache->admitting_process, process) == process)
        return NULL;
    pc_cache_slot *slot = choose_slot(cache, key, bytes <= SMALL_PACKING_BYTES, record_miss(cache, input_shape));
    if (slot) {
        slot->key = *key;
        slot->data = pc_allocate(bytes);
        if (slot->data)
            return slot;
    }
    cache->admitting_process = 0;
    return NULL;
}

void pc_commit_packing(pyconv_cache *cache, pc_cache_slot *slot, bool is_complete) {
    if (is_complete) {
        slot->last_use = cache->lookup_count;
        slot->user_count = 1;
    } else {
        free_data(slot);
    }
    cache->admitting_process = 0;
}

// Fibonacci hashing, whose high bits depend on all the input bits.
static _Atomic(pyconv_cache *) *get_bucket(pyconv_cache *parent, const pc_child_key *key) {
    uint64_t hash = key->kind;
    for (int i = 0; i < PC_LENGTH(key->parameters); i++)
        hash = (hash + key->parameters[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return &parent->children[hash >> (64 - CHILD_BUCKET_BITS)];
}

pyconv_cache *pc_find_child_cache(pyconv_cache *parent, const pc_child_key *key) {
    pyconv_cache *child = *get_bucket(parent, key);
    while (child && memcmp(&child->key, key, sizeof *key))
        child = child->next_sibling;
    return child;
}

pyconv_cache *pc_add_child_cache(pyconv_cache *parent, const pc_child_key *key, void *weights) {
    pyconv_cache *child;
    if (pyconv_cache_create(&child) != PYCONV_OK) {
        free(weights);
        return NULL;
    }
    child->key = *key;
    child->weights = weights;
    for (_Atomic(pyconv_cache *) *link = get_bucket(parent, key);;) {
        pyconv_cache *occupant = NULL;
        if (atomic_compare_exchange_strong(link, &occupant, child))
            return child;
        if (!memcmp(&occupant->key, key, sizeof *key)) {
            pyconv_cache_destroy(child);
            return occupant;
        }
        link = &occupant->next_sibling;
    }
}

void *pc_get_child_weights(const pyconv_cache *child) { return child->weights; }
