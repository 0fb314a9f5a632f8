#!/usr/bin/env bash
# Installs the official SDKs and the test tools into interop/.env, again only when a pin changes.
set -euo pipefail
cd "$(dirname "$0")"

pins=$(cat requirements.txt peers/requirements-*.txt peers/package.json | cksum)
if [ "$pins $PWD" != "$(cat .env/pins 2>/dev/null)" ]; then
  echo "Installing the official SDKs into interop/.env" >&2
  rm -rf .env
  "${PYTHON:-python3}" -m venv .env/tools
  .env/tools/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
  peers/setup.sh .env
  echo "$pins $PWD" > .env/pins
fi
cp peers/*.mjs .env/js/
