# libfabric providers that bear the names of hardware; see provider.c.

SCRIPTED := $(patsubst %,$(BUILD)/tests/scripted/lib%-fi.so,opx cxi verbs)

$(SCRIPTED): $(BUILD)/tests/scripted/lib%-fi.so: tests/support/scripted/provider.c
	@mkdir -p $(@D)
	$(LINK) $(OUR_CPPFLAGS) -DPROVIDER='"$*"' -shared -o $@ $< $(FABRIC_LIBS)

$(BUILD)/tidy/tests/support/scripted/%.ok: OUR_CPPFLAGS += -DPROVIDER='"opx"'
$(SUITES:%=$(BUILD)/tests/%): | $(SCRIPTED)
