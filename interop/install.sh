#!/usr/bin/env bash
# Installs the official SDKs, the frameworks and the test tools into interop/.env, again only when a pin changes.
set -euo pipefail
cd "$(dirname "$0")"

uv=$PWD/.env/uv/bin/uv
pins=$(cat frameworks/requirements/uv.txt requirements.txt peers/requirements-*.txt peers/package.json | cksum)
if [ "$pins $PWD" != "$(cat .env/pins 2>/dev/null)" ]; then
  echo "Installing the official SDKs into interop/.env" >&2
  rm -rf .env
  "${PYTHON:-python3}" -m venv .env/uv
  .env/uv/bin/pip install --quiet --disable-pip-version-check -r frameworks/requirements/uv.txt
  "${PYTHON:-python3}" -m venv --without-pip .env/tools
  "$uv" pip install --quiet --python .env/tools/bin/python -r requirements.txt
  UV=$uv peers/setup.sh .env
  echo "$pins $PWD" > .env/pins
fi
cp peers/*.mjs .env/js/

pins=$(cksum <lint/package.json)
if [ "$pins" != "$(cat .env/lint/pins 2>/dev/null)" ]; then
  echo "Installing ESLint, Prettier, tsc and axe into interop/.env/lint" >&2
  rm -rf .env/lint
  mkdir .env/lint
  cp lint/package.json .env/lint/
  (cd .env/lint && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error)
  echo "$pins" >.env/lint/pins
fi

# The frameworks' pins conflict, so each gets an environment. Every list is complete: nothing is resolved.
for name in adk hermes langgraph maf strands; do
  list=frameworks/requirements/$name.txt
  target=.env/frameworks/$name
  pins=$(cksum <"$list")
  [ "$pins" != "$(cat "$target/pins" 2>/dev/null)" ] || continue
  echo "Installing $name into interop/$target" >&2
  rm -rf "$target"
  "${PYTHON:-python3}" -m venv --without-pip "$target"
  "$uv" pip install --quiet --no-deps --python "$target/bin/python" -r "$list"
  echo "$pins" >"$target/pins"
done

# The search tests use a real embedding model, which is fetched here so that they stay on loopback.
pins=$(cksum <search/requirements.txt)
if [ "$pins" != "$(cat .env/search/pins 2>/dev/null)" ]; then
  echo "Installing the embedding model into interop/.env/search" >&2
  rm -rf .env/search
  "${PYTHON:-python3}" -m venv --without-pip .env/search
  "$uv" pip install --quiet --no-deps --python .env/search/bin/python -r search/requirements.txt
  .env/search/bin/python search/embeddings.py --download
  echo "$pins" >.env/search/pins
fi
