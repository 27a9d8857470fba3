#!/usr/bin/env bash
# Installs the last commit, with no extras, from a wheel and then from a git URL, and runs the demo
# each time. All of it happens outside the checkout, in a directory with spaces and accents.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

git clone --quiet "$checkout" "$temporary_directory/clone"
mkdir "$temporary_directory/mes données"
cd "$temporary_directory/mes données"
"${PYTHON:-python3}" -m venv env
pip() { env/bin/python -m pip --quiet --disable-pip-version-check "$@"; }

pip wheel --no-deps --wheel-dir dist "$temporary_directory/clone"
for source in dist/*.whl "git+file://$temporary_directory/clone"; do
    echo "Installing $source"
    pip install --no-compile "$source"
    time env/bin/patchwire demo
    pip uninstall --yes patchwire
done
