#!/usr/bin/env bash
# Runs every test: the workspace's own, then those against the official SDKs and the agent frameworks.
# Needs Linux with unshare and ip, Rust, Python 3.11 or later, Node 20 or later, curl, openssl, Chromium, nginx,
# gunicorn, tinyproxy, PgBouncer, procps, the PostgreSQL server programs, promtool, helm, kubectl,
# kube-apiserver and etcd.
set -euo pipefail
cd "$(dirname "$0")"

cargo test --workspace --locked --features attache-store/postgres-tests
interop/install.sh
interop/.env/tools/bin/pytest interop
interop/frameworks/test.sh
