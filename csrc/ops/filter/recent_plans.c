#include "ops/filter/recent_plans.h"

enum { SLOT_BITS = 4 };

static pc_plan_slot slots[1 << SLOT_BITS];

static int64_t count_formula_taps(const pc_filter *filter) {
    const pc_filter_kind kind = filter->formula.kind;
    const int64_t depth = pc_get_filter_window(filter, PC_D)->kernel;
    const int64_t height = pc_get_filter_window(filter, PC_H)->kernel;
    const int64_t width = pc_get_filter_window(filter, PC_W)->kernel;
    if (kind == PC_FILTER_SEPARABLE || kind == PC_FILTER_MAGNITUDE)
        return filter->formula.component_count * (depth + height + width);
    return kind == PC_FILTER_DENSE ? depth * height * width : 0;
}

// Of the fields in which the filters of one program usually differ.
static int hash_filter(const pc_filter *filter, int tap_count) {
    const uint64_t fields[] = {filter->formula.kind,
                               filter->x.type,
                               filter->y.type,
                               filter->y.shape[PC_W],
                               pc_get_filter_window(filter, PC_H)->kernel,
                               pc_get_filter_window(filter, PC_W)->kernel};
    uint64_t hash = 0;
    for (int i = 0; i < tap_count; i++) {
        uint64_t bits;
        memcpy(&bits, &filter->formula.taps[i], sizeof bits);
        hash = 3 * hash + (bits >> 32);
    }
    for (int i = 0; i < PC_LENGTH(fields); i++)
        hash = (hash + fields[i]) * 0x9e3779b97f4a7c15;
    return hash >> (64 - SLOT_BITS);
}

pc_plan_slot *pc_lock_plan_slot(const pc_filter_request *request) {
    const pc_filter *filter = &request->filter;
    if (pc_get_filter_workspace_bytes(filter) > PC_KEPT_WORKSPACE_BYTES)
        return NULL;
    const int64_t tap_count = count_formula_taps(filter);
    if (tap_count > PC_MAX_KEPT_TAPS)
        return NULL;
    pc_plan_slot *slot = &slots[hash_filter(filter, tap_count)];
    if (atomic_exchange_explicit(&slot->is_locked, true, memory_order_acquire))
        return NULL;

    // Of the addresses, only the input's alignment matters. Padding bytes that differ would merely cause a miss.
    pc_filter_request key;
    memcpy(&key, request, sizeof key);
    key.filter.formula.taps = slot->taps;
    key.filter.x.data = (void *)((uintptr_t)filter->x.data % PC_CACHE_LINE);
    key.filter.y.data = NULL;
    const size_t tap_bytes = tap_count * sizeof(double);
    const double *taps = tap_count ? filter->formula.taps : slot->taps;
    if (memcmp(&slot->key, &key, sizeof key) || memcmp(slot->taps, taps, tap_bytes)) {
        slot->has_plan = false;
        memcpy(&slot->key, &key, sizeof key);
        memmove(slot->taps, taps, tap_bytes);
    }
    return slot;
}

void pc_unlock_plan_slot(pc_plan_slot *slot) { atomic_store_explicit(&slot->is_locked, false, memory_order_release); }
