#!/bin/sh
# Stops the simulation, which is the first argument, while a seed is under way.
set -eu

for signal in TERM PIPE HUP; do
  env --default-signal "$1" --seeds 20 --jobs 1 >/dev/null &
  runner=$!
  has_folder() {
    ls -d "/dev/shm/stokefs-simulation-$(printf %07d "$runner")"-* >/dev/null 2>&1
  }
  until has_folder; do
    kill -0 "$runner"
    sleep 0.01
  done
  kill -s "$signal" "$runner"
  if wait "$runner" || has_folder; then
    echo "After SIG$signal, the simulation has gone on or has left its folder in /dev/shm."
    exit 1
  fi
done
