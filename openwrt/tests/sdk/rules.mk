# This folder stands in for OpenWrt's SDK, as far as the feeds' Makefiles use it. The caller sets TOPDIR to it,
# and OUT to a folder for the downloads, the builds and the packages' files.

INCLUDE_DIR:=$(TOPDIR)/include
DL_DIR:=$(OUT)/dl
BUILD_DIR:=$(OUT)/build
TAR:=tar
# The real one strips each binary below a folder. This one spoils them, so that a test sees whether it ran.
RSTRIP=sh -c 'truncate -s -1 "$$1/usr/bin/shared-state"' -
