#!/usr/bin/env bash
# Runs every test: the workspace's own, then those against the official SDKs and the agent frameworks.
# Needs Linux with unshare and ip, Rust, Python 3.11 or later, Node 20 or later, curl, openssl, Chromium, nginx,
# gunicorn, tinyproxy, PgBouncer, procps, the PostgreSQL server programs, promtool, helm, kubectl,
# kube-apiserver and etcd.
set -euo pipefail
cd "$(dirname "$0")"

# Without Python's cache, each start of a framework would compile it again.
unset PYTHONDONTWRITEBYTECODE
rust=(cargo test --workspace --locked --features attache-store/postgres-tests)
"${rust[@]}" --no-run
interop/install.sh

# Neither of these two keeps two cores busy, so they run side by side.
report=$(mktemp)
trap 'wait; cat "$report"; rm "$report"' EXIT
interop/frameworks/test.sh >"$report" 2>&1 &
RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 1))} "${rust[@]}"
wait $!

interop/.env/tools/bin/pytest interop
