# The package for OpenWrt's SDK and buildroot. The folder above this one is the feed.

include $(TOPDIR)/rules.mk

# The feed lies in the source's own repository, so its commit is the one that is built.
CHECKOUT:=$(abspath $(CURDIR)/../..)

PKG_NAME:=shared-state-rs
PKG_VERSION:=$(shell sed -n 's/^version = "\(.*\)"$$/\1/p' $(CHECKOUT)/Cargo.toml)
PKG_RELEASE:=1
PKG_LICENSE:=AGPL-3.0-only

PKG_UNPACK=git -C $(CHECKOUT) archive HEAD | $(TAR) -x -C $(PKG_BUILD_DIR)
PKG_FILE_DEPENDS:=$(addprefix $(CHECKOUT)/,Cargo.lock Cargo.toml openwrt src)
PKG_BUILD_DEPENDS:=rust/host
PKG_BUILD_PARALLEL:=1

include $(INCLUDE_DIR)/package.mk
include $(TOPDIR)/feeds/packages/lang/rust/rust-package.mk

# OpenWrt makes the release profile unwind, which costs flash.
CARGO_PKG_PROFILE:=router

SHARED_STATE_DEPENDS=$(RUST_ARCH_DEPENDS)
SHARED_STATE_SCRIPTS=$(CHECKOUT)/openwrt/scripts
SHARED_STATE_BINARY=$(PKG_INSTALL_DIR)/bin/shared-state
include $(CURDIR)/packages.mk

define Build/Compile
	$(call Build/Compile/Cargo,,$(if $(filter mini,$(BUILD_VARIANT)),--no-default-features))
endef

$(eval $(call BuildPackage,shared-state-rs))
$(eval $(call BuildPackage,shared-state-rs-mini))
