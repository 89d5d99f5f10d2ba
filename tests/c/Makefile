# Checks the C without Python, under several compilers, sanitizers and CPUs. It needs Linux and the packages that
# .ci/run installs. `make -j2` runs every check; SEED and CASE_COUNT choose the random test cases.

BUILD ?= $(abspath ../../build/checks)
SEED ?= 0
CASE_COUNT ?= 12000
WARNINGS := -Wall -Wextra -Wno-missing-field-initializers -Werror

# What this CPU supports, according to the kernel rather than the library.
HOST := $(shell uname -m)
FEATURES := $(sort $(shell grep -m1 -E '^(flags|Features)' /proc/cpuinfo))
if_cpu_has = $(if $(filter-out $(FEATURES),$1),,$2)
ISAS := $(call if_cpu_has,avx512f avx512dq avx512bw avx512vl,avx512) $(call if_cpu_has,avx2 fma,avx2) \
	$(call if_cpu_has,asimd,neon) portable

# The builds. Each has a compiler and flags.
CC_x86_64 := x86_64-linux-gnu-gcc
CC_aarch64 := aarch64-linux-gnu-gcc
LINK_x86_64 := -static
LINK_aarch64 := -static
CC_clang := clang
FLAGS_clang := -Wno-error=pass-failed # a loop that it did not unroll: that varies with the version
SANITIZED := -O1 -DPC_ASSERTIONS -gline-tables-only -include $(abspath rolled_up.h)
CC_asan := clang
FLAGS_asan := $(SANITIZED) -fsanitize=address,undefined -fno-sanitize-recover=all
CC_tsan := clang
FLAGS_tsan := $(SANITIZED) -fsanitize=thread
# The instruction sets share all their threading, so one is instrumented and the rest come from a plain build.
ONLY_tsan := ISAS=portable

.PHONY: all sanitizers array-operators internals races faults gcc clang sse2 other-architecture example FORCE
.SECONDARY:

all: sanitizers array-operators other-architecture gcc sse2 clang internals races faults example

sanitizers: $(BUILD)/asan/results
	$< $(SEED) $(CASE_COUNT) 2e7 $(ISAS)

array-operators: $(BUILD)/asan/array_operators $(BUILD)/aarch64/array_operators
	$< $(SEED) 1000
	qemu-aarch64 -cpu cortex-a53 $(word 2,$^) $(SEED) 100

internals: $(BUILD)/asan/internals
	$<

gcc: $(BUILD)/$(HOST)/results
	$< $(SEED) $(CASE_COUNT) 1e8 $(ISAS)

clang: $(BUILD)/clang/results
	$< $(SEED) $(CASE_COUNT) 2e7 $(ISAS)

sse2: $(BUILD)/x86_64/results
	qemu-x86_64 -cpu qemu64,-sse3 $< $(SEED) $(CASE_COUNT) 3e5 portable

ifeq ($(HOST),x86_64)
other-architecture: $(BUILD)/aarch64/results
	qemu-aarch64 -cpu cortex-a53 $< $(SEED) $(CASE_COUNT) 1e6 neon portable
else
other-architecture: $(BUILD)/x86_64/results
	qemu-x86_64 -cpu max $< $(SEED) $(CASE_COUNT) 1e6 avx2 portable
endif

races: $(BUILD)/tsan/races
	TSAN_OPTIONS=halt_on_error=1 $<

# The real scratch has failures of its own to handle; with the exact one, an allocation that is not released shows as a leak.
faults: $(BUILD)/asan/faults $(BUILD)/asan/faults-exact
	$(BUILD)/asan/faults
	$(BUILD)/asan/faults-exact

example: $(BUILD)/$(HOST)/standalone
	$<

$(BUILD)/%/libpyconv.a: FORCE
	@$(MAKE) --silent -C ../../csrc BUILD=$(@D) CC=$(CC_$*) CFLAGS="$(WARNINGS) $(FLAGS_$*)" $(ONLY_$*)

HARNESS := tensor.c test_case.c reference.c tensor.h test_case.h
WRAPPED := malloc calloc posix_memalign free pthread_setspecific pthread_create
LINK = $(CC_$*) -O2 $(WARNINGS) $(FLAGS_$*) -I../../csrc -I../../pyconv/include $(filter %.c,$^) $(filter %.a,$^) \
	$(LINK_$*) -pthread -lm -o $@

$(BUILD)/%/results: results.c $(HARNESS) $(BUILD)/%/libpyconv.a
	@$(LINK)
$(BUILD)/asan/results: exact_scratch.c

$(BUILD)/%/array_operators: array_operators.c tensor.c tensor.h $(BUILD)/%/libpyconv.a
	@$(LINK)
$(BUILD)/asan/array_operators: exact_scratch.c

$(BUILD)/%/internals: internals.c $(BUILD)/%/libpyconv.a
	@$(LINK) -DPC_ISA=portable -DPC_TYPE=FLOAT32

$(BUILD)/%/races: races.c $(HARNESS) $(BUILD)/%/libpyconv.a $(BUILD)/clang/libpyconv.a
	@$(LINK)

$(BUILD)/%/faults: faults.c $(HARNESS) $(BUILD)/%/libpyconv.a
	@$(LINK) $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/%/faults-exact: faults.c exact_scratch.c $(HARNESS) $(BUILD)/%/libpyconv.a
	@$(LINK) $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/%/standalone: ../../examples/c_interface/standalone.c $(BUILD)/%/libpyconv.a
	@$(LINK)
