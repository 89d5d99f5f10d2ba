#include "runtime/cpu_caches.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

static pc_cache_sizes cache_sizes;
static pthread_once_t detection = PTHREAD_ONCE_INIT;

// The size of the cache of level 2 or 3 in bytes, or at most 0 if the system does not report it.
static int64_t query_cache_size(int level) {
#if defined(__APPLE__)
    int64_t bytes = 0;
    sysctlbyname(level == 2 ? "hw.l2cachesize" : "hw.l3cachesize", &bytes, &(size_t){sizeof bytes}, NULL, 0);
    return bytes;
#elif defined(__x86_64__) && defined(_SC_LEVEL2_CACHE_SIZE)
    return sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE);
#else // sysconf() reports no sizes on Arm. Indices 0 and 1 are the two L1 caches.
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", level);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    long kibibytes;
    const bool parsed = fscanf(file, "%ldK", &kibibytes) == 1;
    fclose(file);
    return parsed ? kibibytes * 1024 : 0;
#endif
}

static int64_t detect_cache_size(int level, int64_t default_bytes, int64_t min_bytes, int64_t max_bytes) {
    const int64_t bytes = query_cache_size(level);
    return bytes > 0 ? pc_max(min_bytes, pc_min(bytes, max_bytes)) : default_bytes;
}

// Many cores share a cache that is larger than these maxima, so one thread cannot count on all of it. Blocks
// for an L2 below the minimum lose more to their halos than they gain: up to 28% on a Zen 3 with 512 KiB.
static void detect_cache_sizes(void) {
    cache_sizes.l2_bytes = detect_cache_size(2, 1 << 20, 1 << 20, 2 << 20);
    cache_sizes.l3_bytes = detect_cache_size(3, 32 << 20, 4 << 20, 32 << 20);
}

pc_cache_sizes pc_get_cache_sizes(void) {
    pthread_once(&detection, detect_cache_sizes);
    return cache_sizes;
}

void pc_set_cache_sizes(pc_cache_sizes sizes) {
    pthread_once(&detection, detect_cache_sizes);
    cache_sizes = sizes;
}
