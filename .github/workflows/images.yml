# This has never run, and no official image has been booted: see docs/testbed/real-nodes.md.
name: images
on:
  schedule:
    - cron: "43 2 * * 0"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  openwrt:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        release: [24.10.2, 25.12.0]
        file: [rootfs.tar, generic-ext4-combined.img]
    env:
      RELEASE: ${{ matrix.release }}
      IMAGE: openwrt-${{ matrix.release }}-x86-64-${{ matrix.file }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
        with:
          cache: images
      - name: Download the image
        run: |
          curl -fsSLO "https://downloads.openwrt.org/releases/$RELEASE/targets/x86/64/$IMAGE.gz"
          # gzip warns of the signature that follows a disk, with exit code 2.
          gunzip "$IMAGE.gz" || [ $? = 2 ]
      - name: Build the ipk and the apk
        run: |
          docker run --rm -v /usr/local/bin:/out alpine:3.23 \
            sh -ec 'apk add apk-tools-static; cp /sbin/apk.static /out/apk'
          ci/package --only full x86_64
      - name: Run the scenarios
        run: |
          case $RELEASE in
          24.*) package=$(echo dist/shared-state-rs_*_x86_64.ipk) ;;
          *) package=$(echo dist/apk/x86_64/*.apk) ;;
          esac
          for scenario in qemu/service qemu/ubus libremesh/store; do
            cargo testbed run "testbed/scenarios/$scenario.toml" --backend qemu --arch x86_64 \
              --image "$IMAGE" --package "$package"
          done
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: runs-${{ matrix.release }}-${{ matrix.file }}
          path: runs

  libremesh:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: libremesh/lime-packages
          path: lime-packages
      - uses: ./.github/actions/prepare
        with:
          cache: images
      - name: Make an image from LibreMesh's feed
        env:
          # The feed's key is the one that LibreMesh's own nodes are given.
          KEYS: lime-packages/packages/lime-system/files/etc/uci-defaults/92_add-lime-repos
          PACKAGES: >-
            lime-system lime-proto-babeld lime-proto-batadv lime-proto-anygw lime-hwd-openwrt-wan lime-app
            shared-state shared-state-async shared-state-babeld_hosts shared-state-nodes_and_links
            batctl-default -dnsmasq -odhcpd-ipv6only
        run: |
          mkdir -m 777 images
          key=$(grep -o '^RW[^"]*' "$KEYS")
          printf 'untrusted comment: libremesh.org\n%s\n' "$key" >images/a71b3c8285abd28b
          docker run --rm -e PACKAGES -v "$PWD/images:/images" ghcr.io/openwrt/imagebuilder:x86-64-v24.10.2 sh -ec '
            [ -f Makefile ] || ./setup.sh
            cp /images/a71b3c8285abd28b keys/
            echo "src/gz libremesh https://feed.libremesh.org/master/openwrt-24.10/x86_64" >>repositories.conf
            make image PROFILE=generic BIN_DIR=/images PACKAGES="$PACKAGES"'
      - run: ci/test-libremesh images/*rootfs.tar.gz lime-packages
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: runs-libremesh
          path: runs
