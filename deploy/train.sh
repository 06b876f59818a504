#!/usr/bin/env bash
# Puts an instrumented binary to work, and writes the profile that guides the next build. Usage: train.sh BINARY PROFILE
set -euo pipefail

binary=$(realpath "$1")
profile=$2
scratch=$(mktemp -d)
gateways=()
trap 'kill "${gateways[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

unset "${!FLIGHTGATE_@}"
FLIGHTGATE_PASSWORD=$(od -An -N16 -tx8 /dev/urandom | tr -d ' ')
export FLIGHTGATE_PASSWORD FLIGHTGATE_LISTEN__FLIGHT=127.0.0.1:0 FLIGHTGATE_LISTEN__ADMIN=127.0.0.1:0

# Starts a gateway, and sets `url` to its address.
serve() {
  local log=$scratch/${#gateways[@]}.log
  : >"$log"
  LLVM_PROFILE_FILE=$scratch/%p.profraw "$binary" serve "$@" >"$log" 2>&1 &
  gateways+=($!)
  until url=$(grep -om1 'grpc://[0-9.:]*' "$log"); do
    kill -0 $! || { cat "$log" >&2 && exit 1; }
    sleep 0.1
  done
}

# Usage: repeat COUNT BACKEND SQL, where each & in the SQL is a number. The client's own work is left out.
repeat() {
  seq "$1" | sed "s/.*/$3;/" |
    LLVM_PROFILE_FILE=/dev/null FLIGHTGATE_URL=$url "$binary" sql --backend "$2" --format csv >/dev/null
}

serve --demo
cat >"$scratch/front.toml" <<END
backends.local = { kind = "duckdb", path = ":memory:" }
backends.far = { kind = "flight", urls = ["$url"], username = "admin", password_env = "FLIGHTGATE_PASSWORD" }
users.admin = { password_env = "FLIGHTGATE_PASSWORD", role = "admin", backends = ["local", "far"] }
END
serve --config "$scratch/front.toml"

clients=()
for _ in {1..4}; do
  repeat 2000 far "SELECT & AS n, 'row' AS label" &
  clients+=($!)
  # Unlike the shell's own statements, these are prepared upstream, as drivers' are.
  repeat 500 local "SELECT * FROM far.main.airports LIMIT &" &
  clients+=($!)
done
for client in "${clients[@]}"; do wait "$client"; done
repeat 3 far "SELECT n, n * 0.5, 'row ' || n FROM range(& * 1000000) AS numbers (n)"

# Each writes its counts as it exits.
kill "${gateways[@]}"
wait "${gateways[@]}"
gateways=()
# A function that never ran is left out, or it would be compiled for size.
"$LLVM_PROFDATA" merge --sparse --output "$profile" "$scratch"/*.profraw
