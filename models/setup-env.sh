#!/bin/sh
# Makes the Python environment for development at .cache/venv. Needs micromamba.
# Does nothing when the environment already matches the pinned versions.
set -eu
cd "$(dirname "$0")/.."

mkdir -p .cache
env="$(cd .cache && pwd -P)/venv"
stamp="$env/pins.txt"
pins() { cat models/requirements-conda.txt models/requirements.txt; }

if ! pins | cmp -s - "$stamp"; then
	if ! command -v micromamba >/dev/null; then
		echo "$0: micromamba is needed: https://mamba.readthedocs.io" >&2
		exit 1
	fi
	action=create
	[ -d "$env/conda-meta" ] && action=install
	micromamba "$action" --quiet --yes --prefix "$env" --override-channels \
		--channel conda-forge --file models/requirements-conda.txt
	"$env/bin/python" -m pip install --quiet --root-user-action=ignore \
		--requirement models/requirements.txt
	pins >"$stamp"
fi
