#!/usr/bin/env bash
# Packs a built binary with DuckDB's library, and prints the archive's path. Usage: archive.sh BINARY FOLDER
set -euo pipefail

binary=$1
folder=$2
root=$(dirname "$0")/..

# The library that the build linked.
case $(uname -s) in
  Darwin)
    system=macos
    library=$(otool -l "$binary" | sed -n 's|^ *path \(/.*\) (offset .*|\1/libduckdb.dylib|p')
    ;;
  *)
    system=linux
    library=$(ldd "$binary" | sed -n 's|.*libduckdb.so => \(/.*\) (0x.*|\1|p')
    ;;
esac
licence=$(dirname "$library")/LICENSE
if [[ ! -f $library || ! -f $licence ]]; then
  echo "$binary must link DuckDB's prebuilt library, with its LICENSE beside it. Install npm, and build again." >&2
  exit 1
fi

version=$("$binary" --version)
name=flightgate-${version##* }-$system-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The binary looks in ../lib first.
mkdir -p "$folder" "$scratch/$name"/{bin,lib}
cp "$binary" "$scratch/$name/bin/flightgate"
cp "$library" "$scratch/$name/lib/"
cp "$licence" "$scratch/$name/LICENSE-DuckDB"
cp -R "$root"/{CHANGELOG.md,LICENSE,README.md,deploy,docs} "$scratch/$name/"
chmod -R u=rwX,go=rX "$scratch/$name"
# Unpacked by root, the files would otherwise belong to whoever has the builder's user id.
tar -czf "$folder/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$scratch" "$name"
echo "$folder/$name.tar.gz"
