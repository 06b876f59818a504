"""Times Flightgate beside its rivals, and prints each ratio. `make bench` runs this."""

import argparse
import json
import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import report
from groups import embedded, growth, mysql, relay, scale, tpch, upstreams, writes
from lab import Lab, peer, tool
from measure import Row, compare

GROUPS: list[Callable[[Lab], Iterator[Row]]] = [
    embedded.statements,
    embedded.streams,
    writes.writes,
    tpch.tpch,
    embedded.start,
    embedded.tls,
    scale.audit,
    scale.cores,
    scale.sessions,
    scale.tables,
    relay.relay,
    upstreams.postgres,
    upstreams.remote,
    mysql.mysql,
    growth.interfaces,
    growth.catalog,
    growth.operators,
    growth.kills,
]


def versions() -> str:
    """The rivals that the benchmark starts, the driver and the machine."""
    packages = [f"{name} {version(name)}" for name in ("roapi", "duckdb", "adbc-driver-flightsql")]
    nginx = subprocess.run(
        [tool("nginx", "nginx-light"), "-v"], capture_output=True, text=True
    ).stderr.split()[2]
    # The gateway uses Reno on loopback, and the rivals this.
    tcp = "TCP " + Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return ", ".join([*packages, nginx, f"{os.cpu_count()} processors", platform.platform(), tcp])


def main() -> None:
    groups = {group.__name__: group for group in GROUPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups)} (default: all)")
    parser.add_argument(
        "--built", type=Path, required=True, help="Cargo's messages from building the benches"
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="URL",
        help="a running server, as grpc://user:password@host:port#name. Tables in it are replaced",
    )
    parser.add_argument("--guided", action="store_true", help="a profile guided the gateway's build")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows whose names match")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of each timed run")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {', '.join(unknown)}")

    messages = map(json.loads, options.built.read_text().splitlines())
    programs = {built["target"]["name"]: built["executable"] for built in messages if built.get("executable")}
    outcomes = []
    build = "guided by a profile" if options.guided else "without a profile"
    print(f"Flightgate {build}, {versions()}", report.HEADER, sep="\n\n")
    for name in options.groups or groups:
        with Lab(programs, [peer(url) for url in options.peer], options.seconds) as lab:
            for row in groups[name](lab):
                if re.search(options.rows, row.name):
                    outcomes.append(compare(row, options.rounds))
                    print(report.lines(outcomes[-1]), flush=True)
    if options.chart:
        options.chart.write_text(report.chart(outcomes))


if __name__ == "__main__":
    main()
