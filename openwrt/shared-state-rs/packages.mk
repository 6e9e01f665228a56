# The two packages, for the source feed and the binary feed alike. Each feed's Makefile sets:
#
#   SHARED_STATE_DEPENDS  the architectures that it serves
#   SHARED_STATE_SCRIPTS  the folder of postinst and prerm
#   SHARED_STATE_BINARY   the variant's binary

define Package/shared-state-rs/Default
  SECTION:=net
  CATEGORY:=LibreMesh
  TITLE:=Named JSON maps, the same on every router
  DEPENDS:=$(SHARED_STATE_DEPENDS) +iputils-ping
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

Package/shared-state-rs/conffiles=/etc/config/shared-state
Package/shared-state-rs/postinst=$(file <$(SHARED_STATE_SCRIPTS)/postinst)
Package/shared-state-rs/prerm=$(file <$(SHARED_STATE_SCRIPTS)/prerm)

define Package/shared-state-rs/install
	$(PKG_BUILD_DIR)/openwrt/install $(BUILD_VARIANT) $(SHARED_STATE_BINARY) $(1)
endef

Package/shared-state-rs-mini/conffiles=$(Package/shared-state-rs/conffiles)
Package/shared-state-rs-mini/postinst=$(Package/shared-state-rs/postinst)
Package/shared-state-rs-mini/prerm=$(Package/shared-state-rs/prerm)
Package/shared-state-rs-mini/install=$(Package/shared-state-rs/install)
