include $(TOPDIR)/rules.mk

PKG_NAME:=mesh-settings
PKG_VERSION:=1
PKG_LICENSE:=AGPL-3.0-only

include $(INCLUDE_DIR)/package.mk

define Package/$(PKG_NAME)
  CATEGORY:=LibreMesh
  TITLE:=Sets UCI options on every router of a mesh
  DEPENDS:=+shared-state-rs
  PKGARCH:=all
endef

define Package/$(PKG_NAME)/conffiles
/etc/config/mesh-settings
endef

define Build/Compile
endef

define Package/$(PKG_NAME)/install
	$(CP) ./files/* $(1)/
endef

$(eval $(call BuildPackage,$(PKG_NAME)))
