PYTHON ?= python3
VENV ?= .venv
DEMO ?= demo
BIN := $(VENV)/bin

.PHONY: run test test-faults test-cluster lint install

run: install ## The whole flow on the built-in sample
	@test -f $(DEMO)/workspace.yaml || $(BIN)/owd init $(DEMO) --sample
	$(BIN)/owd -C $(DEMO) run
	@echo
	@echo "This is a demonstration on composed scenes, not evidence of accuracy."
	@echo "To open MLflow: $(BIN)/owd -C $(DEMO) ui"

test: install ## The tests, less the slow and the cluster's
	$(BIN)/pytest -m "not cluster and not faults"

test-faults: install ## Kills, damaged files, outages and upgrades
	$(BIN)/pytest -m faults

test-cluster: install ## Needs OWD_TEST_KUBECONFIG and kubectl
	$(BIN)/pytest -m cluster

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

install: $(VENV)/.installed

# lvis asks for an OpenCV build that would overwrite ours, so it comes without its dependencies.
$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps lvis
	touch $@
