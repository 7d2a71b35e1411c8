# Targets that must start on a machine with no PostgreSQL and no compiler, so do without PGXS.
# Each installs the Debian packages it lacks.  ARGS is passed on to the program.

STANDALONE = demo shell web test test-all test-assert test-examples test-packages test-upgrade \
	torture bench bench-vector bench-guards bench-rules bench-growth bench-frameworks \
	soak lint format dist deb
.PHONY: $(STANDALONE)

# Debian's Python packages belong to this interpreter, which need not be the first on PATH.
PYTHON3 ?= $(firstword $(wildcard /usr/bin/python3) python3)
export PYTHON3

run = $(here)test/packages.sh $@ && PYTHONPATH=$(here)test:$(here)test/lib exec $(PYTHON3) -B -u -m

demo:
	@$(run) demo $(ARGS)

shell web:
	@$(run) demo.$@ $(ARGS)

# The two benchmarks take different options.
bench:
	@$(run) $@ $(ARGS)
	@$(if $(ARGS),,$(MAKE) -s -f $(here)Makefile bench-vector)

bench-vector bench-rules bench-growth bench-frameworks:
	@PG_CONFIG=$${PG_CONFIG:-$$($(here)test/server.sh 18)} && export PG_CONFIG && \
		$(run) $(subst -,.,$@) $(ARGS)

bench-guards:
	@$(run) bench.searches $(ARGS)

soak:
	@$(run) bench.soak $(ARGS)

test:
	@$(run) suites $(ARGS)

test-all:
	@$(run) suites $(addprefix --server=,15 16 17 18) --slow $(ARGS)

test-assert:
	@$(run) suites --server=assert --slow $(ARGS)

test-examples test-packages test-upgrade:
	@$(run) suites --only $(@:test-%=%) $(ARGS)

torture:
	@export PUSHIDX_TORTURE=1 && $(run) suites --only scenario -m torture $(ARGS)

dist:
	@$(here).packaging/dist

deb:
	@$(here)test/packages.sh $@ && $(here).packaging/deb

lint format:
	@$(here)test/packages.sh lint && $(here).ci/$@ $(ARGS)
