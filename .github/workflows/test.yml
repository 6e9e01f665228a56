name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The last release is built from the history.
          fetch-depth: 0
      - uses: ./.github/actions/prepare
        with:
          cache: test
      - run: ci/test
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: runs
          path: runs
