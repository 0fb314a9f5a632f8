apiVersion: v2
name: attache
description: A gateway and registry for A2A agents, as several pods on one PostgreSQL database
version: 0.1.1
appVersion: 0.1.1
# For the `sleep` action before a pod stops.
kubeVersion: ">=1.30.0-0"
