# pushidx builds like any PGXS extension: make, make install, make installcheck.
# The targets that bring their own server, such as "make demo", are in test/targets.mk.

here := $(dir $(firstword $(MAKEFILE_LIST)))
files = $(sort $(patsubst $(here)%,%,$(wildcard $(addprefix $(here),$(1)))))

MODULE_big = pushidx
OBJS := $(patsubst %.c,%.o,$(call files,src/*.c src/*/*.c))
PGFILEDESC = "pushidx - live queries and vector search"

EXTENSION = pushidx sql/install/pushidx_pgvector
DATA = sql/install/pushidx_pgvector--0.1.0.sql
DATA_built = pushidx--0.1.0.sql

# The server must preload pushidx and have wal_level = logical.
REGRESS := $(basename $(notdir $(call files,sql/*.sql)))
REGRESS_OPTS = --encoding=UTF8 --no-locale
ISOLATION := $(basename $(notdir $(call files,test/isolation/specs/*.spec)))
ISOLATION_OPTS = --inputdir=$(srcdir)/test/isolation

PG_CPPFLAGS = -I$(srcdir)/src

# A fused multiply-add rounds differently, and an index must be the same on every machine.
float_flags = -ffp-contract=off -fno-math-errno
PG_CFLAGS = $(float_flags)
EXTRA_CLEAN = $(OBJS:.o=.d)

# Build bitcode only if the server's clang and LLVM are here, which PGXS takes for granted.
ifneq ($(origin with_llvm),command line)
override with_llvm = $(if $(and $(wildcard $(LLVM_BINPATH)/llvm-lto), \
	$(shell command -v $(firstword $(CLANG)) 2>/dev/null)),yes,no)
endif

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
	$(CC) $(CFLAGS) $(CPPFLAGS) -MMD -MP -c -o $@ $<

$(filter src/metric/%,$(OBJS)): CFLAGS += -O3

# By way of the object, bitcode depends on the same headers.
$(OBJS:.o=.bc): %.bc: %.c %.o
	$(COMPILE.c.bc) $(float_flags) -o $@ $<

pushidx--0.1.0.sql: $(addprefix $(here),$(call files,sql/install/parts/*.sql))
	cat $^ >$@

-include $(OBJS:.o=.d)
endif
