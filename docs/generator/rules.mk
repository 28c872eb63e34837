# The reference and the man pages, which are made from the headers' comments and from docs/*.md,
# and the installation of the manual.

MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/fabctx
AWK ?= awk
NM ?= nm
LOWDOWN ?= lowdown

FIRST_HEADERS := $(patsubst %,include/fabctx/%.h,base req cq ep peer tagged progress am mem rma)
PUBLIC_HEADERS := include/fabctx.h $(FIRST_HEADERS) \
    $(filter-out $(FIRST_HEADERS),$(sort $(wildcard include/fabctx/*.h include/fabctx/*.cuh)))
GENERATOR := $(wildcard docs/generator/*)
# Runs the script $(1), with the options $(2), on the tables of headers.awk.
from_headers = $(AWK) $(2) -f docs/generator/headers.awk -f docs/generator/$(1).awk $(PUBLIC_HEADERS)

.PHONY: reference man install-man install-doc doc-check

# ---- The reference

$(BUILD)/reference.md: $(PUBLIC_HEADERS) $(GENERATOR)
	@mkdir -p $(@D)
	@$(call from_headers,reference) >$@

reference: $(BUILD)/reference.md
	cp $< docs/reference.md

$(BUILD)/exported: $(SHARED) $(PMIX_SHARED)
	@$(NM) -D --defined-only $^ | sed -n 's/.* [TWi] \([^@]*\).*/\1/p' >$@

doc-check: $(BUILD)/exported $(BUILD)/reference.md
	@$(call from_headers,check,-v symbols=$< -v unbuilt=$(if $(PMIX_SHARED),,fabctx/pmix.h))
	@$(AWK) -f docs/generator/settings.awk docs/settings.md $(PUBLIC_HEADERS) \
	    $$(find lib providers bench -name '*.[ch]' -o -name '*.in' -o -name '*.sh' | grep -v bench/compare/)
	@diff -u docs/reference.md $(BUILD)/reference.md >&2 || \
	    { echo 'docs/reference.md is out of date; run `make reference`' >&2; false; }

# ---- The man pages

# The man page of the command $(1) is docs/$(2).md with the summary $(3). Its headings move up one
# level, and its links become plain text.
command_page = sed -e '1s/.*/\# NAME\n\n$(1) - $(3)\n\n\# DESCRIPTION/' \
    -e 's/^\#\# \(.*\)/\# \U\1/' -e 's/^\#\#\#/\#\#/' docs/$(2).md | \
    sed -z 's/\[\([^]]*\)\]([^)]*)/\1/g' >$(@D)/source/$(1).1.md
TO_ROFF = $(LOWDOWN) -s -tman --out-no-smarty --parse-no-intraemph --parse-no-super \
    -M 'source=fabctx $(VERSION)' -M 'volume=fabctx manual' \
    -M date=$(shell date -u +%F -d @$(SOURCE_DATE_EPOCH))

$(BUILD)/man/done: $(PUBLIC_HEADERS) $(GENERATOR) $(addprefix docs/,benchmark.md open-mpi.md psm2-shm.md strict.md)
	@rm -rf $(@D)
	@mkdir -p $(addprefix $(@D)/,source man1 man3 man7)
	@$(call from_headers,pages,-v folder=$(@D)/source)
	@$(call command_page,fabctx-bench,benchmark,measure fabctx and check a cluster)
	@$(if $(HAS_OMPI),$(call command_page,fabctx-mpirun,open-mpi,run an MPI program on fabctx))
	@$(call command_page,fabctx-psm2-shm,psm2-shm,run a program on PSM2 with no Omni-Path adapter)
	@$(call command_page,fabctx-strict,strict,make any libfabric provider as demanding as hardware)
	@for source in $(@D)/source/*.md; do page=$${source##*/}; page=$${page%.md}; \
	    title=$$(echo $${page%.*} | tr a-z A-Z); section=$${page##*.}; \
	    $(TO_ROFF) -M title=$$title -M section=$$section -o $(@D)/man$$section/$$page $$source || exit; \
	done
	@sed -E -i -f docs/generator/roff.sed $(@D)/man?/*
	@touch $@

man: $(BUILD)/man/done

# ---- Installation

install: install-man install-doc

ifeq ($(shell command -v $(LOWDOWN)),)
install-man:
	@echo 'The man pages are left out, because lowdown is not installed; `make deps install` adds it.' >&2
else
all: man
install-man: man
	for section in man1 man3 man7; do \
	    install -D -m 644 -t '$(DESTDIR)$(MANDIR)'/$$section $(BUILD)/man/$$section/* || exit; done
endif

# The files keep their places relative to each other, so that their links work.
MANUAL := $(wildcard README.md CHANGELOG.md LICENSE docs/*.md docs/*.svg \
    $(addprefix docs/examples/,Makefile *.md *.[ch] *.cpp *.cu common/*.[ch] common/*.cuh))

install-doc:
	for file in $(MANUAL); do install -D -m 644 $$file '$(DESTDIR)$(DOCDIR)'/$$file || exit; done
