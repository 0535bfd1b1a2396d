VENV ?= .venv
PYTHON ?= $(shell cat .python-version)
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
DEMO_OUT ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)
BIN := $(VENV)/bin
# Many tests wait on a process. One thread each keeps PyTorch's workers from spinning on one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: demo test test-without-torch test-peers lint docs speed soak

demo: $(VENV)/.extra-hf
	@env=TimedZork-v0; \
	$(BIN)/timed-envs fetch zork1 || { \
		echo "Zork I could not be downloaded, so the demo plays TimedQuest-v0."; env=TimedQuest-v0; }; \
	$(BIN)/timed-envs run --env $$env --agent hf:HuggingFaceTB/SmolLM2-135M-Instruct \
		--condition prompt-only --condition auto-clock --budget 8 --episodes 2 \
		--temperature 0.7 --max-tokens 48 --watch --out $(DEMO_OUT)

test: $(VENV)/.extra-dev
	$(PYTEST)

test-without-torch: $(VENV)/.extra-test
	$(PYTEST) -m "not torch"

test-peers: .venv-peers/.installed
	.venv-peers/bin/pytest tests/peers

lint: $(VENV)/.extra-dev
	$(UV) lock --check --python $(BIN)/python
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.extra-docs
	$(BIN)/mkdocs build --strict

speed: $(VENV)/.extra-speed .venv-peers/.installed
	$(BIN)/python -m timed_envs.benchmarks.speed
	.venv-peers/bin/python -m timed_envs.benchmarks.speed openenv_server

soak: $(VENV)/.extra-dev
	$(BIN)/python -m timed_envs.benchmarks.soak $(STORIES)

$(VENV)/.extra-%: pyproject.toml uv.lock $(VENV)/.created | $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --frozen --inexact --extra $* \
		--python $(BIN)/python
	touch $@

# OpenEnv cannot share an environment with our `mcp` extra.
.venv-peers/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-peers
	$(UV) pip install --quiet --no-config --python .venv-peers --editable ".[mle,openenv,testing]" \
		openenv==0.10.0 mini-swe-agent==3.1.0 psutil pytest
	touch $@

# uv downloads $(PYTHON) if it is not installed. If that fails too, any supported version is used.
$(VENV)/.created: .python-version | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(VENV) || $(UV) venv --clear --python '>=3.14' $(VENV)
	touch $@

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv
