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

define Package/shared-state-rs/Default
  SECTION:=net
  CATEGORY:=LibreMesh
  TITLE:=Named JSON maps, the same on every router
  DEPENDS:=$(RUST_ARCH_DEPENDS) +iputils-ping
  PROVIDES:=shared-state shared-state-async
endef

define Package/shared-state-rs
  $(call Package/shared-state-rs/Default)
  DEPENDS+=+uhttpd
  CONFLICTS:=shared-state-rs-mini
  VARIANT:=full
endef

define Package/shared-state-rs-mini
  $(call Package/shared-state-rs/Default)
  TITLE+=(mini)
  DEPENDS+=+resolveip
  VARIANT:=mini
endef

define Package/shared-state-rs/description
  Keeps named JSON maps the same on every router of a mesh, with no server
  and no trusted clock. It replaces shared-state and shared-state-async, and
  talks to routers that still run them.
endef

define Package/shared-state-rs-mini/description
  Keeps named JSON maps the same on every router of a mesh, with no server
  and no trusted clock. It replaces shared-state and shared-state-async, and
  does not talk to routers that still run them.
endef

define Build/Compile
	$(call Build/Compile/Cargo,,$(if $(filter mini,$(BUILD_VARIANT)),--no-default-features))
endef

Package/shared-state-rs/conffiles=/etc/config/shared-state
Package/shared-state-rs/postinst=$(file <$(CHECKOUT)/openwrt/scripts/postinst)
Package/shared-state-rs/prerm=$(file <$(CHECKOUT)/openwrt/scripts/prerm)

define Package/shared-state-rs/install
	$(PKG_BUILD_DIR)/openwrt/install $(BUILD_VARIANT) $(PKG_INSTALL_DIR)/bin/shared-state $(1)
endef

Package/shared-state-rs-mini/conffiles=$(Package/shared-state-rs/conffiles)
Package/shared-state-rs-mini/postinst=$(Package/shared-state-rs/postinst)
Package/shared-state-rs-mini/prerm=$(Package/shared-state-rs/prerm)
Package/shared-state-rs-mini/install=$(Package/shared-state-rs/install)

$(eval $(call BuildPackage,shared-state-rs))
$(eval $(call BuildPackage,shared-state-rs-mini))
