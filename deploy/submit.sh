#!/bin/sh
# Runs `segrank up` as a Ray job, from a machine outside the cluster. The deployment outlives the job.
#
#   deploy/submit.sh http://HEAD:8265 [CONFIG]
#
# This machine needs ray[default] and the cluster's token (RAY_AUTH_TOKEN). Every node needs segrank.
# The configuration needs address = "auto", and a `data` that is absolute or s3://.
set -eu

dashboard=${1:?give the address of the Ray dashboard, such as http://127.0.0.1:8265}
config=${2:-$(dirname "$0")/cluster.toml}

# Ray uploads the whole working directory, so it holds nothing else.
upload=$(mktemp -d)
trap 'rm -rf "$upload"' EXIT
cp "$config" "$upload/cluster.toml"

ray job submit --address "$dashboard" --working-dir "$upload" -- segrank up --config cluster.toml
