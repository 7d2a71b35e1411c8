# pushidx builds like any PGXS extension: make, make install, make installcheck.
# The targets that bring their own server, such as "make demo", are in test/targets.mk.

here := $(dir $(firstword $(MAKEFILE_LIST)))
files = $(sort $(patsubst $(here)%,%,$(wildcard $(addprefix $(here),$(1)))))

MODULE_big = pushidx
OBJS := $(patsubst %.c,%.o,$(call files,src/*.c src/*/*.c src/*/*/*.c))
PGFILEDESC = "pushidx - live queries and vector search"

EXTENSION = pushidx sql/install/pushidx_pgvector
DATA = sql/install/pushidx_pgvector--0.1.0.sql
DATA_built = pushidx--0.2.0.sql pushidx--0.1.0--0.2.0.sql

# The server must preload pushidx and have wal_level = logical.
REGRESS := $(basename $(notdir $(call files,sql/*.sql)))
REGRESS_OPTS = --encoding=UTF8 --no-locale
ISOLATION := $(basename $(notdir $(call files,test/isolation/specs/*.spec)))
ISOLATION_OPTS = --inputdir=$(srcdir)/test/isolation

PG_CPPFLAGS = -I$(srcdir)/src

# A fused multiply-add rounds differently, and an index must be the same on every machine.
float_flags = -ffp-contract=off -fno-math-errno
PG_CFLAGS = $(float_flags)
EXTRA_CLEAN = $(OBJS:.o=.d) $(inlinable:.o=.bc)

# Code that the JIT inlines can call only what the library exports, which from PostgreSQL 16 on is
# next to nothing.  So PGXS, which would offer it every file, is left out of this.
inlinable = $(addprefix src/predicate/,near.o overlap.o within.o)
exported = $(inlinable) src/predicate/support.o
llvm_wanted := $(or $(with_llvm),yes)
override with_llvm = no

.DEFAULT_GOAL := all
include $(here)test/targets.mk

ifneq ($(filter-out $(STANDALONE),$(or $(MAKECMDGOALS),all)),)
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS not found: install PostgreSQL's server development files, or set PG_CONFIG)
endif
include $(PGXS)

# Out of tree, look only for sources: objects there may have been built for another server.
VPATH =
vpath %.c $(srcdir)
vpath %.control $(srcdir)

# PGXS's own dependency tracking confuses files of one name in different folders.
$(OBJS): %.o: %.c $(here)Makefile
	@$(MKDIR_P) $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(filter src/vector/math/%,$(OBJS)): CFLAGS += -O3

# The files of some folders of sql/install, in the order of their names; see its README.
in_folders = $(foreach folder,$(1),$(wildcard $(here)sql/install/$(folder)/$(2)))
script_parts = $(foreach name,$(sort $(notdir $(call in_folders,$(1),*.sql))),\
	$(call in_folders,$(1),$(name)))

pushidx--0.2.0.sql: $(call script_parts,fresh both routines)
pushidx--0.1.0--0.2.0.sql: $(call script_parts,from-0.1.0 both routines)
$(DATA_built):
	cat $^ >$@

# Bitcode takes the server's own clang and LLVM, which need not be here.
llvm_found := $(and $(wildcard $(LLVM_BINPATH)/llvm-lto), \
	$(shell command -v $(firstword $(CLANG)) 2>/dev/null))
ifneq ($(and $(filter yes,$(llvm_wanted)),$(llvm_found)),)
all: $(inlinable:.o=.bc)
install: install-bitcode
endif
uninstall: uninstall-bitcode

$(exported): CFLAGS += -fvisibility=default

# The server loads all libraries into one namespace, and before PostgreSQL 16 each exports all its
# symbols.  Where the linker takes a version script, export only those that are needed.
ifneq ($(filter linux freebsd netbsd openbsd,$(PORTNAME)),)
SHLIB_LINK += -Wl,--version-script=$(here)src/exports.map
$(shlib): $(here)src/exports.map
endif

# By way of the object, bitcode depends on the same headers.
$(inlinable:.o=.bc): %.bc: %.c %.o
	$(COMPILE.c.bc) $(float_flags) -o $@ $<

.PHONY: install-bitcode uninstall-bitcode
install-bitcode: $(inlinable:.o=.bc)
	$(call install_llvm_module,$(MODULE_big),$(inlinable))

uninstall-bitcode:
	$(call uninstall_llvm_module,$(MODULE_big))

-include $(OBJS:.o=.d)
endif
