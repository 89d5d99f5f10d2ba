# Builds $(BUILD)/libpyconv.a, with no Python. Its interface is ../pyconv/include/pyconv.h; link with -pthread -lm.
# CC, AR, CFLAGS and BUILD may be set: `make CC=aarch64-linux-gnu-gcc BUILD=/tmp/arm`.

include flags.mk

BUILD ?= ../build/c
ISAS := $(ISAS_$(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))) portable

$(BUILD)/libpyconv.a:

# Compiles the directory $2 into $(BUILD)/$1 with the flags $3.
define add_directory
OBJECTS += $(patsubst %.c,$(BUILD)/$1/%.o,$(wildcard $2/*.c))
$(patsubst %.c,$(BUILD)/$1/%.o,$(wildcard $2/*.c)): $(BUILD)/$1/%.o: %.c flags.mk
	@mkdir -p $$(@D)
	$$(CC) $(FLAGS) $(FLAGS_$2) $3 -fPIC -I. -I../pyconv/include -MMD -MP $$(CFLAGS) -c $$< -o $$@
endef

# Compiles the directories of the type $2 for the instruction set $1.
add_target = $(foreach directory,$(DIRECTORIES_$2),\
	$(eval $(call add_directory,$1_$2,$(directory),$(FLAGS_$1) -DPC_ISA=$1 -DPC_TYPE=$2)))

$(foreach directory,$(SHARED_DIRECTORIES),$(eval $(call add_directory,shared,$(directory))))
$(foreach isa,$(ISAS),$(foreach type,$(VECTOR_TYPES),$(call add_target,$(isa),$(type))))
$(foreach type,$(SCALAR_TYPES),$(call add_target,portable,$(type)))

# Appended to a new archive, since replacing would keep only one of the objects that share a name.
$(BUILD)/libpyconv.a: $(OBJECTS)
	@rm -f $@
	@$(AR) qc $@ $^
	$(AR) s $@

-include $(OBJECTS:.o=.d)
