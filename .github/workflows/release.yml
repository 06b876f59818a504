# A tag such as v0.1.0 publishes an archive for each platform.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  archive:
    strategy:
      matrix:
        # The oldest Linux on offer, since a binary needs at least the C library that it was built on.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.100"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component llvm-tools
      - run: make dist
      - name: Serve a query from the archive alone
        env:
          FLIGHTGATE_PASSWORD: ${{ github.run_id }}
        run: |
          tar -xzf target/dist/flightgate-*.tar.gz -C "$RUNNER_TEMP" --strip-components=1
          rm -r "${XDG_CACHE_HOME:-$HOME/.cache}/flightgate"
          cd "$RUNNER_TEMP"
          test "$(bin/flightgate --version)" = "flightgate ${GITHUB_REF_NAME#v}"
          bin/flightgate serve --demo >serve.log &
          for _ in {1..60}; do grep -q Ready serve.log || sleep 1; done
          bin/flightgate sql -c 'SELECT count(*) FROM flights' --format csv | grep -x 10000
          kill $!
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*.tar.gz

  publish:
    needs: archive
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
