#!/usr/bin/env bash
# Fails if the working tree is over 10% slower than BASE. COMMAND is any loop that uses decode_prof.Profiler.
#
#     examples/ci_gate.sh BASE COMMAND...
set -euo pipefail
base=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/tree"
git archive "$base" | tar -x -C "$work/tree"

# The two sides take turns, so that a change in the machine reaches both.
for turn in $(seq "${RUNS:-3}"); do
  (cd "$work/tree" && DECODE_PROF_PATH="$work/before/$turn" "$@")
  DECODE_PROF_PATH="$work/after/$turn" "$@"
done
decode-prof diff "$work/before" "$work/after" --fail-above 10 --markdown comparison.md
