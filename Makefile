# Each target sets up what it needs under .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
REFERENCE ?= ../shared
DATA := $(REFERENCE)/data
MODEL ?= models/weights/default.wsm

.PHONY: demo test quick lint benchmark default-model scout-model interpreter

demo: .venv/base
	$(BIN)/weedscout demo

test: .venv/dev
	$(BIN)/python -m compileall -q cli configs geo models ray_app stream survey web weedscout
	$(BIN)/pytest -n 3 --dist loadgroup

quick: .venv/dev
	$(BIN)/pytest $(wildcard $(patsubst %,tests/*/test_%.py,areas camera delay docs report telemetry tiling))

# mypy and import-linter read source by its path, so they get the folders as they are installed.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/installed build/lib
	$(BIN)/pip install --quiet --no-deps --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy weedscout
	cd build/installed && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

benchmark: .venv/base
	$(BIN)/python benchmarks/side_by_side.py --reference $(REFERENCE)

default-model: .venv/dev
	$(BIN)/weedscout train $(DATA)/potato $(DATA)/austria $(DATA)/peanut --gsd 0.003 --gsd 0.002 --gsd 0.0015 \
		--extra $(DATA)/maize --extra $(DATA)/soy --extra $(DATA)/seedlings --crop crop --crop soybean \
		--out $(MODEL) --arch plants --epochs 60 --seed 0 \
		--seen "young potato, maize, sugar beet, peanut, soy and vegetables, and their weeds, from above" \
		--seen "scenes sown from those plants and from drawn ones, on soil and straw, at 1.5 to 20 mm a pixel" \
		--not-seen "a closed canopy, pasture or a flooded field" \
		--not-seen "weeds by species, and hardly any that are red or grey" \
		--not-seen "real drone video, or real imagery coarser than 3 mm a pixel: both were simulated" \
		--credit "potato: imagery and labels by Lu et al., doi:10.1016/j.atech.2025.100966 (MIT)" \
		--credit "maize: WeedsGalore, imagery and labels by Celikkan et al., GFZ, WACV 2025 (CC BY 4.0); converted by github.com/koesan/weedseg" \
		--credit "soy: GrowingSoy, imagery and labels by Steinmetz et al., arXiv:2406.00313 (MIT)" \
		--credit "seedlings: imagery and labels by Sudars et al., Data in Brief, 2020 (CC BY 4.0)" \
		--credit "austria: imagery and labels by students of the University of Applied Sciences Wiener Neustadt, 2022 (free for any purpose)" \
		--credit "peanut: imagery and labels by Tran and Phan, IEEE Access 11 (2023) 82640 (CC BY-SA 4.0). These weights are shared under CC BY-SA 4.0 too"

scout-model: .venv/dev
	$(BIN)/weedscout train $(DATA)/potato $(DATA)/maize --out models/weights/scout.wsm \
		--arch scout --recipe long --gsd 0.003 --seed 0 \
		--seen "emerging to half-grown potato on ridges, and its weeds: 90 images of one field, at 3 mm a pixel" \
		--seen "maize seedlings and their weeds: 9 images of one field" \
		--not-seen "any other crop, a closed canopy, stubble or mulch" \
		--not-seen "weeds by species, red or grey weeds, and hardly any over 20 cm" \
		--not-seen "real drone video: blur and compression were simulated" \
		--credit "potato: imagery and labels by Lu et al., doi:10.1016/j.atech.2025.100966 (MIT)" \
		--credit "maize: WeedsGalore, imagery and labels by Celikkan et al., GFZ, WACV 2025 (CC BY 4.0); converted by github.com/koesan/weedseg"
	$(BIN)/python benchmarks/tune_threshold.py models/weights/scout.wsm --reference $(REFERENCE)

# Making a venv over one of another Python would leave a mixture of the two.
interpreter:
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing. Get it with 'uv python install $$(cat .python-version)', or give its path as PYTHON=." >&2; exit 1; }
	@[ ! -e .venv/pyvenv.cfg ] || [ "$$($(BIN)/python -V | cut -d. -f1,2)" = "$$($(PYTHON) -V | cut -d. -f1,2)" ] || { echo ".venv was not made with $(PYTHON). Remove it, and run make again." >&2; exit 1; }

.venv/base: pyproject.toml | interpreter
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
