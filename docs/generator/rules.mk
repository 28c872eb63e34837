# The reference and the man pages, made from the headers' comments and from docs/*.md.

MANDIR ?= $(PREFIX)/share/man
AWK ?= awk
NM ?= nm
MAN_DATE = $(shell date -u +%F -d @$(SOURCE_DATE_EPOCH))

FIRST_HEADERS := $(patsubst %,include/fabctx/%.h,base req cq ep peer tagged progress am mem rma)
PUBLIC_HEADERS := $(FIRST_HEADERS) \
    $(filter-out $(FIRST_HEADERS),$(sort $(wildcard include/fabctx/*.h include/fabctx/*.cuh)))
GENERATOR := $(wildcard docs/generator/*)
from_headers = $(AWK) $(2) $(patsubst %,-f docs/generator/%.awk,headers $(1)) $(PUBLIC_HEADERS)

.PHONY: reference man install-man doc-check

$(BUILD)/reference.md: $(PUBLIC_HEADERS) $(GENERATOR)
	@mkdir -p $(@D)
	@$(call from_headers,markdown reference) >$@

reference: $(BUILD)/reference.md
	cp $< docs/reference.md

# The man page of the command $(1) is docs/$(2).md, with the summary $(3).
command_page = sed '1s/.*/\# $(1) - $(3)/' docs/$(2).md >$(BUILD)/man/source/$(1).1.md

$(BUILD)/man/done: $(PUBLIC_HEADERS) $(GENERATOR) docs/benchmark.md docs/psm2-shm.md docs/strict.md
	@rm -rf $(@D)
	@mkdir -p $(addprefix $(@D)/,source man1 man3 man7)
	@$(call from_headers,markdown pages,-v folder=$(@D)/source)
	@$(call command_page,fabctx-bench,benchmark,measure fabctx and check a cluster)
	@$(call command_page,fabctx-psm2-shm,psm2-shm,run a program on PSM2 with no Omni-Path card)
	@$(call command_page,fabctx-strict,strict,make any libfabric provider as demanding as hardware)
	$(AWK) -v folder=$(@D) -v version=$(VERSION) -v date=$(MAN_DATE) \
	    -f docs/generator/man.awk $(@D)/source/*.md
	@touch $@

man: $(BUILD)/man/done

install: install-man
install-man: man
	for section in man1 man3 man7; do install -d '$(DESTDIR)$(MANDIR)'/$$section && \
	    install -m 644 $(BUILD)/man/$$section/* '$(DESTDIR)$(MANDIR)'/$$section || exit; done

$(BUILD)/exported: $(SHARED) $(PMIX_SHARED)
	@$(NM) -D --defined-only $^ | sed -n 's/.* [TWi] \([^@]*\).*/\1/p' >$@

doc-check: $(BUILD)/exported $(BUILD)/reference.md
	@$(call from_headers,check,-v symbols=$< -v unbuilt=$(if $(PMIX_SHARED),,fabctx/pmix.h))
	@$(AWK) -f docs/generator/settings.awk docs/settings.md $(PUBLIC_HEADERS) \
	    $$(find lib providers bench -name '*.[ch]' -o -name '*.in' -o -name '*.sh' | grep -v bench/compare/)
	@diff -u docs/reference.md $(BUILD)/reference.md >&2 || \
	    { echo 'docs/reference.md is out of date; run `make reference`' >&2; false; }
