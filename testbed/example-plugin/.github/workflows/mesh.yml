# Runs the plug-in's scenario on a virtual mesh. Set the repository variable SHARED_STATE_RELEASE to
# the address of a release folder of shared-state-rs.
name: mesh
on: [push, pull_request]
permissions:
  contents: read
jobs:
  scenario:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - name: Install the testbed
        env:
          RELEASE: ${{ vars.SHARED_STATE_RELEASE }}
        run: |
          sudo apt-get update
          sudo apt-get install -y babeld iproute2 nftables
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          curl -fsSL "$RELEASE/testbed-x86_64.tar.gz" | tar -xz -C "$HOME"
      - name: Run the scenario
        run: ~/shared-state-testbed/bin/testbed run scenario.toml --pcap --output run
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: run
          path: run
