#!/usr/bin/env bash
# Runs the frameworks' tests, with any arguments passed on to pytest. Needs Linux, unshare and ip.
# Frameworks call home and look for cloud credentials, so they get a network that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

# These save them from waiting for what they cannot reach.
export DO_NOT_TRACK=1 OTEL_SDK_DISABLED=true AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true
export LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true LANGSMITH_TRACING=false

namespaces=(--net)
[ "$(id -u)" = 0 ] || namespaces+=(--map-root-user)
# One process, so that each framework starts once, and not beside another.
exec unshare "${namespaces[@]}" sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh \
  .env/tools/bin/pytest -n 0 test_frameworks.py test_tutorial.py "$@"
