name: Prepare the runner
description: Allows what the testbed needs, and brings back the toolchains and the guests
inputs:
  cache:
    description: Names the cache, of which each job has its own
    required: true
runs:
  using: composite
  steps:
    - run: |
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
        sudo chmod a+rw /dev/net/tun
        [ ! -e /dev/kvm ] || sudo chmod a+rw /dev/kvm
      shell: bash
    - uses: mamba-org/setup-micromamba@v2
    - uses: actions/cache@v4
      with:
        path: ~/.cache/shared-state-rs
        key: ${{ inputs.cache }}-${{ hashFiles('Cargo.lock', 'ci/lib/cross', 'qemu/**') }}
        restore-keys: ${{ inputs.cache }}-
