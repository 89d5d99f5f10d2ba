// The packed copies of one weight tensor: at most PC_MAX_PACKINGS, whatever input sizes it is used with.
//
// Sizes differ in the packing that suits them, and one packing can be seven times as large as the weights. So after the
// first, a large packing is kept only for a size that recurs; other sizes pack into scratch, with the same bits.
// Lookups take no lock, and nothing waits for another thread, so a fork cannot leave the cache unusable.
#pragma once

#include "runtime/common.h"

enum { PC_MAX_PACKINGS = 4 };

typedef struct {
    const void *packer;    // the packing function, which differs by method, instruction set and type
    int64_t parameters[8]; // whatever else determines the packed layout
} pc_weight_key;

// A packing that is in use, and so is not evicted.
typedef struct pc_cache_slot pc_cache_slot;

// Returns null on a miss.
pc_cache_slot *pc_find_packing(pyconv_cache *cache, const pc_weight_key *key);

// After a miss by an input of that shape: a slot with `bytes` for the caller to fill, or null if the packing is not to
// be kept, or if there is no memory. Other threads find it once it is published.
pc_cache_slot *pc_admit_packing(pyconv_cache *cache, const pc_weight_key *key, size_t bytes,
                                const int64_t *input_shape);
// Publishes an admitted slot, which stays in use, or else frees it.
void pc_commit_packing(pyconv_cache *cache, pc_cache_slot *slot, bool is_complete);

void *pc_get_packed_data(const pc_cache_slot *slot);
// `slot` may be null.
void pc_release_packing(pc_cache_slot *slot);

// One word for each accumulator type, which starts as 0, for what a scan of the weights has found.
_Atomic uint64_t *pc_get_weight_summary(pyconv_cache *cache, pyconv_type type);

// ---- Child caches
//
// A transposed convolution may run as several forward convolutions with different weights, each with its own child
// cache. A child lives as long as its parent, so its key must follow from the options, never from an input's size.

// Identifies the weights that a child is for.
typedef struct {
    int64_t kind;
    int64_t parameters[7];
} pc_child_key;

// Returns null on a miss.
pyconv_cache *pc_find_child_cache(pyconv_cache *parent, const pc_child_key *key);

// Returns the child for `key`, which another thread may have added first, or null if there is no memory. It always
// takes ownership of `weights`: null, or an allocation with the child's unpacked weights.
pyconv_cache *pc_add_child_cache(pyconv_cache *parent, const pc_child_key *key, void *weights);

void *pc_get_child_weights(const pyconv_cache *child);
