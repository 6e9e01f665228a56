include $(TOPDIR)/rules.mk

PKG_NAME:=reference-state
PKG_VERSION:=1
PKG_LICENSE:=AGPL-3.0-only

include $(INCLUDE_DIR)/package.mk

define Package/$(PKG_NAME)
  CATEGORY:=LibreMesh
  TITLE:=Keeps lime-app's reference state on every router
  DEPENDS:=+shared-state-rs +lua +luci-lib-jsonc
  PKGARCH:=all
endef

define Build/Compile
endef

define Package/$(PKG_NAME)/install
	$(CP) ./files/* $(1)/
endef

$(eval $(call BuildPackage,$(PKG_NAME)))
