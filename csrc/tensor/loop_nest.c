#include "tensor/loop_nest.h"

void pc_simplify_loops(pc_loop loops[PC_RANK]) {
    int sorted_count = 0;
    for (int i = 0; i < PC_RANK; i++) {
        const pc_loop loop = loops[i];
        if (loop.count == 1)
            continue;
        int level = sorted_count++;
        for (; level && pc_abs(loops[level - 1].dst_stride) > pc_abs(loop.dst_stride); level--)
            loops[level] = loops[level - 1];
        loops[level] = loop;
    }
    int merged_count = sorted_count > 0;
    for (int i = 1; i < sorted_count; i++) {
        pc_loop *inner = &loops[merged_count - 1];
        if (loops[i].dst_stride == inner->dst_stride * inner->count &&
            loops[i].src_stride == inner->src_stride * inner->count)
            inner->count *= loops[i].count;
        else
            loops[merged_count++] = loops[i];
    }
    for (int level = merged_count; level < PC_RANK; level++)
        loops[level] = PC_SINGLE_ITERATION;
}
