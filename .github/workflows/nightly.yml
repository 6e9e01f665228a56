name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  long:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        part: [big-endian, cuts, mutations, fuzzing, seeds]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with:
          cache: ${{ matrix.part }}
      - run: ci/test-long ${{ matrix.part }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: runs-${{ matrix.part }}
          path: |
            runs
            fuzz/artifacts

  # The SDK builds its own Rust first, which takes hours.
  feed:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      # The whole checkout is the feed, because the package's Makefile builds the commit around it.
      - uses: openwrt/gh-action-sdk@v9
        env:
          ARCH: mips_24kc-openwrt-24.10
          FEEDNAME: shared_state
          PACKAGES: shared-state-rs
      # The action succeeds even where it has skipped the package.
      - uses: actions/upload-artifact@v4
        with:
          name: feed
          path: bin/packages/*/shared_state/shared-state-rs*
          if-no-files-found: error
