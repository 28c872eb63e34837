# The simulator: the command build/tests/simulate, and the suite build/tests/sim

NM ?= nm
OBJCOPY ?= objcopy

SIM_OS := $(call objects,tests/sim/os/*.c)
SIM_CORE := $(SIM_OS) $(call objects,tests/sim/backend/*.c)
SIM_LIBRARY := $(BUILD)/tests/libfabctx-sim.a

# It needs the library with assertions. A build that has them lends its objects.
SIM_LIB_OBJECTS := $(call objects,lib/*/*.c)
ifeq ($(ASSERTIONS),)
SIM_LIB_OBJECTS := $(SIM_LIB_OBJECTS:$(BUILD)/obj/%=$(BUILD)/obj/sim/%)
endif

# Fortified and link-time code would call libc under other names than the ones that are redirected.
$(BUILD)/obj/sim/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(OUR_CPPFLAGS) -DFCX_ASSERTIONS $(CPPFLAGS) $(OUR_CFLAGS) $(CFLAGS) -O1 -fno-lto \
	    -U_FORTIFY_SOURCE -MMD -MP -c $< -o $@

$(BUILD)/obj/tests/sim/%.o $(BUILD)/tidy/tests/sim/%.ok: OUR_CPPFLAGS += -Itests/sim -DFCX_ASSERTIONS

# The library's calls of NAME go to sim_libc_NAME, wherever tests/sim/os defines that.
$(SIM_LIBRARY): $(SIM_LIB_OBJECTS) $(SIM_OS)
	@mkdir -p $(@D)
	rm -f $@
	$(AR) qcs $@ $(SIM_LIB_OBJECTS)
	$(NM) $(SIM_OS) | sed -n 's/.* T \(sim_libc_\(.*\)\)/\2 \1/p' >$@.names
	$(OBJCOPY) --redefine-syms=$@.names $@

$(BUILD)/tests/simulate: $(call objects,tests/sim/command/*.c tests/sim/model/*.c) $(SIM_CORE) \
    $(SIM_LIBRARY)
	$(LINK) -o $@ $^ -ldl

$(BUILD)/tests/sim: $(call objects,tests/sim/*.c tests/support/shell.c) $(SIM_CORE) $(SIM_LIBRARY) \
    | $(BUILD)/tests/simulate
	$(LINK) -o $@ $^ -ldl $(CRITERION_LIBS)

tests: $(BUILD)/tests/sim

SEEDS ?= 1-10000

.PHONY: simulate
simulate: $(BUILD)/tests/simulate
	$< --jobs $$(nproc) $(SIMULATE_FLAGS) $(SEEDS)
