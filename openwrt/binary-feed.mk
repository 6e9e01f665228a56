# The packages for OpenWrt's SDK and buildroot, from a release's static binaries. It needs no Rust.
# ci/release puts this file into the release's feed as its Makefile, and writes release.mk beside it.

include $(TOPDIR)/rules.mk

PKG_NAME:=shared-state-rs
PKG_RELEASE:=1
PKG_LICENSE:=AGPL-3.0-only
PKG_LICENSE_FILES:=LICENSE

# The version, the address of the archives, each architecture's archive, and each archive's checksum.
include $(CURDIR)/release.mk

# No architecture is set while OpenWrt lists the feed's packages.
SHARED_STATE_TARGET:=$(TARGET_OF_$(ARCH_PACKAGES))
ifneq ($(SHARED_STATE_TARGET),)
  PKG_SOURCE:=$(PKG_NAME)-$(PKG_VERSION)-$(SHARED_STATE_TARGET).tar.gz
  PKG_SOURCE_URL:=$(SHARED_STATE_URL)
  PKG_HASH:=$(HASH_OF_$(SHARED_STATE_TARGET))
endif

include $(INCLUDE_DIR)/package.mk

# The binaries have been stripped, and have no sections left for strip to read.
RSTRIP:=:

SHARED_STATE_SCRIPTS=$(CURDIR)
SHARED_STATE_BINARY=$(PKG_BUILD_DIR)/$(BUILD_VARIANT)/shared-state
include $(CURDIR)/packages.mk

define Build/Compile
	$(if $(SHARED_STATE_TARGET),,@echo "This release has no binary for $(ARCH_PACKAGES): use the source feed" >&2; false)
endef

$(eval $(call BuildPackage,shared-state-rs))
$(eval $(call BuildPackage,shared-state-rs-mini))
